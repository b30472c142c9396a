defmodule NxShard.MLIR.Bytecode.TypeCodes do
  @moduledoc false
  # How each dialect encodes its types. An `:element` is kept as its name in text, since one that
  # NxShard lacks does no harm until a tensor has it. A `:value` is a `Types.t()`.

  import Bitwise

  alias NxShard.MLIR.Bytecode.Entries
  alias NxShard.MLIR.{Source, Types}

  @dynamic -(2 ** 63)

  @element {:types, :element}
  @values {:list, {:types, :value}}

  # By code. A dash is a type with fields, or no element.
  @elements %{
    "builtin" => ~w(- index - bf16 f16 f32 f64 f80 f128 - - - none - - - - - - - - tf32 f8E5M2
                    f8E4M3 f8E4M3FN f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E3M4 f4E2M1FN f6E2M3FN
                    f6E3M2FN f8E8M0FNU),
    "vhlo" => ~w(i1 - bf16 f16 f32 f64 f8E4M3FN f8E5M2 - index i4 i8 i16 i32 i64 ui4 ui8 ui16 ui32
                 ui64 - - - - - - - f8E4M3FNUZ f8E5M2FNUZ f8E4M3B11FNUZ - i2 ui2 none tf32 f8E4M3
                 f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU)
  }

  @names for {dialect, names} <- @elements,
             {name, code} when name != "-" <- Enum.with_index(names),
             into: %{},
             do: {{dialect, code}, name}

  @shapes %{
    "builtin" => %{0 => :integer, 2 => :function, 9 => :complex, 13 => :tensor, 15 => :tuple},
    "stablehlo" => %{0 => :token},
    "vhlo" => %{1 => :complex, 8 => :function, 20 => :tensor, 22 => :token, 23 => :tuple}
  }

  @spec encoding(String.t(), non_neg_integer(), Source.position()) :: Entries.encoding()
  def encoding(dialect, code, _at) when is_map_key(@names, {dialect, code}),
    do: {:element, [], fn -> @names[{dialect, code}] end}

  def encoding(dialect, code, at) do
    case @shapes[dialect][code] do
      :integer -> {:element, [:unsigned], &"#{elem({"i", "si", "ui", "?"}, &1 &&& 3)}#{&1 >>> 2}"}
      :complex -> {:element, [@element], &"complex<#{Source.excerpt(&1)}>"}
      :tensor -> {:value, [{:list, :signed}, @element], &tensor(&1, &2, at)}
      :token -> {:value, [], &Types.token/0}
      :tuple -> {:value, [@values], &{:tuple, &1}}
      :function -> {:function, [@values, @values], &{&1, &2}}
      nil -> {:unknown, [:rest], fn _ -> "type #{code} of #{Source.excerpt(dialect)}" end}
    end
  end

  defp tensor(sizes, element, at) do
    sizes = Enum.map(sizes, &if(&1 == @dynamic, do: "?", else: &1))
    {Types.element!(element, at), Types.shape!(sizes, at)}
  end
end
