defmodule Bench.Ordinary do
  @moduledoc """
  Programs as Nx's users write them. Each public function of a field's module is one, and the Python
  file beside that module has its inputs and the peers' versions.
  """

  alias __MODULE__, as: Field

  @fields [
    {"statistics", Field.Statistics},
    {"learning", Field.Learning},
    {"recommenders", Field.Recommenders},
    {"signals", Field.Signals},
    {"images", Field.Images},
    {"simulations", Field.Simulations},
    {"networks", Field.Networks},
    {"shapes", Field.Shapes},
    {"cliffs", Field.Cliffs}
  ]

  @doc "Every program's name, field and function, in the order of the report."
  @spec all() :: [{String.t(), String.t(), fun()}]
  def all do
    for {field, module} <- @fields,
        {name, arity} <- module.__info__(:functions),
        not String.starts_with?("#{name}", "__"),
        do: {"#{name}", field, Function.capture(module, name, arity)}
  end

  @doc "The field of the program called `name`, or nil if there is none."
  @spec field(String.t()) :: String.t() | nil
  def field(name), do: with({_name, field, _fun} <- List.keyfind(all(), name, 0), do: field)
end
