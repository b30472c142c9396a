defmodule NxShard.Visualization do
  @moduledoc """
  A picture of which device holds which tile of a tensor, from `NxShard.visualize/1`.

    * `text` is the picture for a terminal. `inspect/1` and `to_string/1` give it too.
    * `svg` is the picture as an SVG document.
  """

  alias NxShard.Sharding
  alias NxShard.Visualization.{Diagram, SVG, Text}

  @enforce_keys [:text, :svg]
  defstruct [:text, :svg]

  @type t :: %__MODULE__{text: String.t(), svg: String.t()}

  @doc false
  @spec new(Sharding.t(), String.t(), tuple(), [atom()]) :: t()
  def new(sharding, type, shape, names) do
    diagram = Diagram.new(sharding, type, shape, names)
    %__MODULE__{text: Text.render(diagram), svg: SVG.render(diagram)}
  end

  # Kino is looked up on each call. An implementation of its protocol would need it compiled first.
  @doc false
  @spec show(t()) :: t()
  def show(picture) do
    if Code.ensure_loaded?(Kino) and Code.ensure_loaded?(Kino.Image) do
      kino(Kino, :render, [kino(Kino.Image, :new, [picture.svg, :svg])])
    end

    picture
  end

  # Hides the calls from the compiler and Dialyzer, which do not know these modules.
  defp kino(module, function, args), do: apply(module, function, args)

  defimpl String.Chars do
    def to_string(picture), do: picture.text
  end

  defimpl Inspect do
    import Inspect.Algebra

    def inspect(picture, _opts) do
      lines = for text <- String.split(picture.text, "\n"), do: concat(line(), string(text))
      force_unfit(concat(["#NxShard.Visualization<", nest(concat(lines), 2), line(), ">"]))
    end
  end
end
