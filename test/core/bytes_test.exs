defmodule NxShard.Runtime.BytesTest do
  # Each has a size for a normal scheduler, and one for a dirty scheduler.
  use ExUnit.Case, async: true

  alias NxShard.Runtime.Bytes

  setup do: :rand.seed(:exsss, 1) && :ok

  test "a copy is whole, and keeps nothing else alive" do
    for size <- [100, 100_000] do
      part = binary_part(:rand.bytes(2 * size), 1, size)
      assert Bytes.copy(part) == part
      assert :binary.referenced_byte_size(Bytes.copy(part)) == size
    end
  end

  test "words are swapped" do
    for width <- [1, 2, 4, 8], count <- [0, 3, 40_000] do
      {data, bits} = {:rand.bytes(width * count), 8 * width}
      swapped = for <<word::little-size(^bits) <- data>>, into: <<>>, do: <<word::size(bits)>>
      assert Bytes.swap(data, width) == swapped
    end
  end

  test "column-major order becomes row-major" do
    for width <- [1, 2, 4, 8, 16],
        sizes <- [[5], [1, 7, 1], [33, 19], [3, 4, 5, 2, 17], [200, 3, 70]] do
      data = :rand.bytes(width * Enum.product(sizes))

      {offsets, _stride} =
        Enum.reduce(sizes, {[0], width}, fn size, {offsets, stride} ->
          {for(offset <- offsets, i <- 0..(size - 1), do: offset + i * stride), stride * size}
        end)

      assert Bytes.row_major(data, sizes, width) ==
               Enum.map_join(offsets, &binary_part(data, &1, width))
    end
  end

  test "elements of 2 and 4 bits get a byte each, and are packed again" do
    for bits <- [2, 4], count <- [1, 2, 3, 5, 8, 200_001] do
      size = bits * count
      <<packed::bitstring-size(^size), _rest::bitstring>> = :rand.bytes(count)
      signed = for <<x::signed-size(^bits) <- packed>>, into: <<>>, do: <<x>>
      unsigned = for <<x::size(^bits) <- packed>>, into: <<>>, do: <<x>>

      for {type, bytes} <- [{{:s, bits}, signed}, {{:u, bits}, unsigned}] do
        assert Bytes.unpack(packed, type) == bytes
        assert Bytes.pack(bytes, type) == packed
      end
    end
  end

  test "only a binary that starts inside a byte is copied to one that does not" do
    data = :rand.bytes(100_000)

    for skipped <- [3, 8] do
      <<_::size(^skipped), part::binary-size(50_000), _::bitstring>> = data
      moved = Bytes.on_byte(part)
      assert moved == part
      assert :binary.referenced_byte_size(moved) == if(skipped == 8, do: 100_000, else: 50_000)
    end
  end

  test "numbers that do not describe the binary are refused" do
    for {method, numbers} <- [
          swap: [3],
          swap: [8],
          reverse_axes: [1, 2, 3],
          reverse_axes: [1, 2 ** 62, 4],
          pack: [3],
          unpack: [4, 99, 0]
        ] do
      assert_raise ArgumentError, fn -> NxShard.Runtime.NIF.rearrange("abcd", method, numbers) end
    end
  end
end
