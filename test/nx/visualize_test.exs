defmodule NxShard.VisualizeTest do
  use NxShard.Case

  defp picture(shape, mesh, spec, opts \\ []),
    do: shape |> Nx.iota(opts) |> NxShard.shard(mesh, spec) |> NxShard.visualize()

  defp assert_drawn(picture, text), do: assert("#{picture}\n" == text)

  test "a scalar is one tile, with a run of replicas abbreviated" do
    assert_drawn(picture({}, Mesh.new(x: 8), %{}), """
    s32[] on mesh [x: 8]
    ┌─────┐
    │ 0-7 │
    └─────┘
    """)
  end

  test "a long row is broken" do
    assert_drawn(picture({9}, Mesh.new(x: 10), %{0 => :x}, names: [:n]), """
    s32[n: 9/x] on mesh [x: 10]
      0..0    1..1    2..2    3..3    4..4    5..5    6..6    7..7
    ┌───────┬───────┬───────┬───────┬───────┬───────┬───────┬───────┐
    │   0   │   1   │   2   │   3   │   4   │   5   │   6   │   7   │
    └───────┴───────┴───────┴───────┴───────┴───────┴───────┴───────┘
      8..8    empty
    ┌───────┬───────┐
    │   8   │  (9)  │
    └───────┴───────┘
    """)
  end

  test "a third split dimension gives a table for each piece" do
    mesh = Mesh.new([x: 2, y: 2, z: 2], device_ids: 7..0//-1)

    assert_drawn(picture({3, 4, 2, 5}, mesh, %{0 => :x, 1 => :y, 3 => :z}), """
    s32[3/x, 4/y, 2, 5/z] on mesh [x: 2, y: 2, z: 2]
    [0..1, rows, 0..1, columns]
           0..2   3..4
         ┌──────┬──────┐
    0..1 │  7   │  6   │
         ├──────┼──────┤
    2..3 │  5   │  4   │
         └──────┴──────┘
    [2..2, rows, 0..1, columns]
           0..2   3..4
         ┌──────┬──────┐
    0..1 │  3   │  2   │
         ├──────┼──────┤
    2..3 │  1   │  0   │
         └──────┴──────┘
    """)
  end

  test "the SVG has a tile for each distinct shard, within its bounds" do
    for number <- 1..60 do
      seed(number)
      x = Nx.iota(List.to_tuple(for _ <- 1..Enum.random(0..5)//1, do: Enum.random(1..5)))
      mesh = random_mesh()
      placed = NxShard.shard(x, mesh, random_spec(x, mesh))
      svg = NxShard.visualize(placed).svg
      [[width, height]] = integers(~r/viewBox="0 0 (\d+) (\d+)"/, svg)
      tiles = integers(~r/<rect x="(\d+)" y="(\d+)" width="(\d+)" height="(\d+)"/, svg)
      assert Enum.all?(tiles, fn [x, y, w, h] -> x + w < width and y + h < height end)

      filled = for %{tensor: %{}} = shard <- NxShard.shards(placed), uniq: true, do: shard.offsets
      assert length(Regex.scan(~r/rx="3" fill="#/, svg)) == length(filled)

      labels = Regex.scan(~r/"middle"[^>]*>([-\d, ()]+)</, svg, capture: :all_but_first)

      ids =
        for ends <- integers(~r/(\d+)(?:-(\d+))?/, Enum.join(labels, " ")),
            id <- hd(ends)..List.last(ends),
            do: id

      assert Enum.sort(ids) == Enum.sort(mesh.device_ids)
    end
  end

  defp integers(regex, text) do
    for found <- Regex.scan(regex, text, capture: :all_but_first),
        do: Enum.map(found, &String.to_integer/1)
  end

  test "the SVG escapes names" do
    assert picture({2}, Mesh.new([{"<a&b>", 2}]), %{}).svg =~ "[&#60;a&#38;b&#62;: 2]"
  end

  test "shows the SVG through a Kino that is loaded later" do
    picture({2}, Mesh.new(x: 2), %{})

    modules =
      Code.compile_string("""
      defmodule Kino.Image, do: def(new(content, type), do: {:image, content, type})
      defmodule Kino, do: def(render(term), do: send(self(), {:rendered, term}))
      """)

    on_exit(fn ->
      for {module, _} <- modules, do: :code.delete(module) and :code.purge(module)
    end)

    %{svg: svg} = picture({2}, Mesh.new(x: 2), %{0 => :x})
    assert_received {:rendered, {:image, ^svg, :svg}}
  end

  test "refuses a tensor of another backend" do
    assert_raise ArgumentError, ~r/expected a tensor on NxShard.Backend/, fn ->
      NxShard.visualize(Nx.iota({2}))
    end
  end
end
