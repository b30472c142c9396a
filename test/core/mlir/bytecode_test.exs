defmodule NxShard.MLIR.BytecodeTest do
  # What the readers of the binary forms refuse.
  use ExUnit.Case, async: true

  import Bitwise

  alias NxShard.{Exports, MLIR}

  setup_all do
    export = File.read!(Exports.path("matmul_k"))
    %{export: export, bytecode: Exports.module(export)}
  end

  defp refusal(bytes), do: assert_raise(ArgumentError, fn -> MLIR.parse!(bytes) end).message

  defp replace(bytes, old, new) do
    assert bytes =~ old
    :binary.replace(bytes, old, new)
  end

  test "an unknown version is named", %{export: export, bytecode: module} do
    assert refusal(replace(export, "StableHLO_v1.15.0", "StableHLO_v1.99.0")) =~
             ~r/^byte \d+: this is StableHLO 1.99.0, and NxShard knows the versions up to 1.20/

    assert refusal(replace(module, "ML\xEFR\x0D", "ML\xEFR\x0F")) =~
             "version 7 of MLIR's bytecode, from StableHLO_v1.15.0"

    assert refusal(set_field(export, 0, 12)) =~ "version 12 of the format of jax.export"
    assert refusal(set_field(export, 14, 8)) =~ "version 8 of JAX's calling convention"
  end

  defp set_field(<<root::little-32, _::binary>> = export, slot, value) do
    <<back::signed-little-32>> = binary_part(export, root, 4)
    <<offset::little-16>> = binary_part(export, root - back + 4 + 2 * slot, 2)
    <<before::binary-size(^root + ^offset), _old::16, rest::binary>> = export
    <<before::binary, value::little-16, rest::binary>>
  end

  test "an unknown op, or version of one, is named", %{export: export} do
    assert refusal(replace(export, "dot_general_v2", "dot_general_v3")) =~
             ~r/^byte \d+: NxShard does not know the op vhlo.dot_general_v3/

    assert refusal(replace(export, "dot_general_v2", "uniform_abc_v1")) =~
             "the op stablehlo.uniform_abc"

    plain = File.read!(Exports.path("matmul_k", "mlirbc"))

    assert refusal(replace(plain, "dot_general\0", "convolution\0")) =~
             "form of stablehlo.convolution"
  end

  test "a file that is cut short anywhere says so", %{export: export, bytecode: module} do
    # An export ends in a string's NUL and padding, which nothing needs.
    for {bytes, what, spare} <- [{export, "JAX export", 4}, {module, "MLIR bytecode", 0}],
        size <- 4..(byte_size(bytes) - spare - 1) do
      assert [_message, place] =
               Regex.run(
                 ~r/^byte (\d+): this #{what} is damaged or cut short: /,
                 refusal(binary_part(bytes, 0, size))
               )

      assert String.to_integer(place) <= size
    end
  end

  test "other files are named", %{export: export} do
    {:ok, {_name, zip}} = :zip.create(~c"a.zip", [{~c"a", export}], [:memory])
    assert refusal(:zlib.gzip(export)) == "this is compressed with gzip. Unpack it first"
    assert refusal(:zlib.compress(export)) =~ "compressed with zlib"
    assert refusal(zip) =~ "a zip archive"
    assert refusal("\x7FELF\x02\x01\x01\0") =~ "unknown kind, which starts with 7F454C46"
  end

  describe "in a file that is made to be costly" do
    defp varint(n), do: if(n < 128, do: <<n <<< 1 ||| 1>>, else: <<0, n::little-64>>)
    defp varints(numbers), do: Enum.map_join(numbers, &varint/1)
    defp section(id, bytes), do: <<id>> <> varint(byte_size(bytes)) <> bytes

    # A module with these attributes of the builtin dialect, and no ops.
    defp bytecode(attributes, strings \\ varints([1, 8]) <> "builtin\0") do
      sizes = for bytes <- attributes, do: byte_size(bytes) * 2 + 1
      count = length(attributes)

      Enum.join([
        "ML\xEFR\x0Dtest\0",
        section(0, strings),
        section(1, varints([1, 0, 0])),
        section(3, varints([count, 0, 0, count | sizes])),
        section(2, Enum.join(attributes)),
        section(8, varint(0)),
        section(4, varint(0))
      ])
    end

    defp list_of(indices), do: varints([0, length(indices) | indices])

    test "counts and lengths are checked against what is left" do
      assert refusal(bytecode([list_of([])])) =~ "no function @main"
      assert refusal(bytecode([], varint(2 ** 60))) =~ "#{2 ** 60} items, but 0 bytes are left"
      assert refusal(bytecode([], varints([1, 2 ** 60]))) =~ "a string takes #{2 ** 60} bytes"
      assert refusal(bytecode([varints([0, 2 ** 60])])) =~ "a list has #{2 ** 60} items"
      assert refusal(bytecode([list_of([2 ** 60])])) =~ "refers to entry #{2 ** 60}, but has 1"
    end

    test "an attribute cannot contain itself, or double at each level" do
      assert refusal(bytecode([list_of([0, 0])])) =~ "nested more than 200 deep"
      assert refusal(bytecode([list_of([]) | Enum.map(0..300, &list_of([&1]))])) =~ "200 deep"
      assert refusal(bytecode([list_of([]) | Enum.map(0..60, &list_of([&1, &1]))])) =~ "parts"
    end
  end
end
