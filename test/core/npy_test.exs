defmodule NxShard.NpyTest do
  use ExUnit.Case, async: true

  import NxShard.JaxCase, only: [numbers: 1]

  alias NxShard.Npy

  defp path(name), do: "test/fixtures/npy/#{name}.npy"

  test "reads every version, byte order and element order" do
    for {name, type, elements} <- [
          {"f4", {:f, 32}, Enum.to_list(0..23)},
          {"f2_big", {:f, 16}, Enum.to_list(0..23)},
          {"i8_big_fortran", {:s, 64}, Enum.to_list(0..23)},
          {"c8_big", {:c, 64}, Enum.flat_map(0..23, &[&1, 0])},
          {"bool_fortran", :bool, Enum.flat_map(1..8, fn _ -> [1, 0, 0] end)}
        ] do
      array = Npy.read!(path(name))
      assert {array.type, array.shape, numbers(array)} == {type, {2, 3, 4}, elements}
    end
  end

  test "writes what NumPy wrote" do
    for file <-
          Path.wildcard("test/fixtures/corpus/cases/{dtype,elementwise,while}*/*.npy") ++
            [path("f4")] do
      assert IO.iodata_to_binary(Npy.encode!(Npy.read!(file))) == File.read!(file)
    end
  end

  test "names the fault of a file that it cannot read" do
    good = File.read!(path("f4"))

    for {bytes, reason} <- [
          {File.read!(path("record")), ~r/no descr of a plain array/},
          {File.read!(path("text")), ~r/dtype <U1/},
          {binary_part(good, 0, 200), ~r/calls for 96 bytes of data, but it has 72/},
          {binary_part(good, 0, 40), ~r/header is cut short/},
          {String.replace(good, "NUMPY\x01", "NUMPY\x04"), ~r/version 4/},
          {String.replace(good, "(2, 3, 4)", "(2,-3, 4)"), ~r/no shape/},
          {"PK\x03\x04", ~r/\.npz archive/},
          {"", ~r/numpy\.save/}
        ] do
      assert_raise ArgumentError, reason, fn -> Npy.decode!(bytes) end
    end
  end
end
