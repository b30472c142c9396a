defmodule NxShard.Sharding.Annotation do
  @moduledoc false
  # All that can be said of a value's sharding before propagation. An open dimension may gain axes
  # after its own, but none that is `barred`. Lower priorities spread first. On a constraint,
  # `flow` says which way shardings may pass between its operand and its result.

  alias NxShard.Sharding.{PartitionSpec, Spec}

  defstruct dims: [], barred: [], flow: :both

  @type dimension :: {PartitionSpec.axes(), open? :: boolean(), priority :: integer()}
  @type t :: %__MODULE__{
          dims: [dimension()],
          barred: PartitionSpec.axes(),
          flow: :both | :forward | :backward | :none
        }

  @spec new(t() | Spec.annotation(), non_neg_integer()) :: t()
  def new(%__MODULE__{} = annotation, _priority), do: annotation

  def new(spec, priority),
    do: %__MODULE__{dims: Enum.zip_with(Spec.close(spec), spec, &{&1, &2 == :open, priority})}

  @spec pspec(t()) :: PartitionSpec.t()
  def pspec(annotation), do: Enum.map(annotation.dims, &elem(&1, 0))
end
