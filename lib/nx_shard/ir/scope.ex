defmodule NxShard.IR.Scope do
  @moduledoc false
  # A place in the tree of a graph's regions. Besides its parent, each has a skew-binary jump to a
  # farther ancestor, so that climbing takes logarithmic time. Scopes share structure, so compare
  # only their regions.

  defstruct [:parent, :jump, :since, region: :root, depth: 0]

  @typedoc "No node that is older than `since` can belong to the region."
  @type t :: %__MODULE__{
          parent: t() | nil,
          jump: t() | nil,
          since: integer() | nil,
          region: term(),
          depth: non_neg_integer()
        }

  @spec root() :: t()
  def root, do: %__MODULE__{}

  @spec inside(t(), term(), integer()) :: t()
  def inside(parent, region, since) do
    jump =
      case parent do
        %{depth: a, jump: %{depth: b, jump: %{depth: c} = far}} when a - b == b - c -> far
        %{} -> parent
      end

    %__MODULE__{parent: parent, jump: jump, since: since, region: region, depth: parent.depth + 1}
  end

  @doc "The innermost scope from here outward that `fits?`, as all those around it must. The root always does."
  @spec outward(t(), (t() -> boolean())) :: t()
  def outward(%{depth: 0} = root, _fits?), do: root

  def outward(scope, fits?) do
    fits? = &(&1.depth == 0 or fits?.(&1))
    climb(scope, fits?)
  end

  defp climb(scope, fits?) do
    cond do
      fits?.(scope) -> scope
      fits?.(scope.jump) -> climb(scope.parent, fits?)
      true -> climb(scope.jump, fits?)
    end
  end

  @doc "The innermost scope that encloses both."
  @spec common(t(), t()) :: t()
  def common(%{region: same} = scope, %{region: same}), do: scope

  def common(a, b) do
    cond do
      a.depth > b.depth -> common(outward(a, &(&1.depth <= b.depth)), b)
      a.depth < b.depth -> common(b, a)
      a.jump.region == b.jump.region -> common(a.parent, b.parent)
      true -> common(a.jump, b.jump)
    end
  end
end
