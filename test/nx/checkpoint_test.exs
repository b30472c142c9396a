defmodule NxShard.CheckpointTest do
  use NxShard.Case

  import NxShard.Checkpoints

  alias NxShard.{Checkpoint, CheckpointError}
  alias NxShard.Runtime.NIF

  @moduletag :tmp_dir
  @moduletag :capture_log
  @compile {:no_warn_undefined, [Axon, Axon.Loop, Axon.ModelState, Polaris.Optimizers]}

  defp refused(path, named, problem, opts \\ []) do
    error = assert_raise CheckpointError, fn -> Checkpoint.load(path, opts) end
    assert error.path == Path.expand(named)
    assert Exception.message(error) =~ problem
  end

  defp held(tensor), do: NIF.held_bytes(tensor.data.buffer)

  describe "a checkpoint" do
    test "keeps every type's bits", %{tmp_dir: folder} do
      tensors =
        for {{_family, bits} = type, _facts} <- NxShard.IR.Type.table(), into: %{} do
          data = binary_part(:rand.bytes(3 * bits), 0, 3 * bits)
          {Nx.Type.to_string(type), data |> Nx.from_binary(type) |> Nx.reshape({3, 8})}
        end

      assert Checkpoint.save(tensors, folder) == :ok
      assert bits(Checkpoint.load(folder)) == bits(tensors)
    end

    test "restores containers, names and vectorized axes from :like", %{tmp_dir: folder} do
      x = Nx.iota({2, 3}, names: [:a, :b])
      saved = %{"é \"" => {x, Nx.s32(1)}, 3 => Nx.vectorize(x, :a), k: %{{1, 2} => x}, none: %{}}
      Checkpoint.save(saved, folder)
      assert bits(Checkpoint.load(folder, like: saved)) == bits(saved)
      assert Checkpoint.load(folder, like: saved)[3].vectorized_axes == [a: 2]
      assert Map.keys(Checkpoint.load(folder)) == ["3", "k.{1, 2}", "é \".0", "é \".1"]

      Checkpoint.save(2.5, folder)
      assert Nx.to_number(Checkpoint.load(folder, like: Nx.template({}, :f32))) == 2.5
      Checkpoint.save(%{}, folder)
      assert Checkpoint.load(folder) == %{}
    end

    test "is split by the spec, or as it was saved, or as :like is", %{tmp_dir: folder} do
      {mesh, other} = {Mesh.new(data: 2, model: 2), Mesh.new(stage: 2, model: 3)}
      plain = %{a: Nx.iota({4, 6}), b: Nx.iota({5})}
      saved = NxShard.shard(plain, mesh, %{a: %{0 => :data, 1 => :model}, b: %{0 => :model}})
      Checkpoint.save(saved, folder)
      dims = &for(s <- shardings(Checkpoint.load(folder, &1)), do: s.dims)

      assert shardings(Checkpoint.load(folder, like: saved)) == shardings(saved)
      assert shardings(Checkpoint.load(folder, like: plain, mesh: mesh)) == shardings(saved)
      assert dims.(mesh: other) == [[[], [:model]], [[:model]]]
      assert dims.(mesh: other, spec: %{"a" => %{0 => :stage}}) == [[[:stage], []], [[:model]]]
      assert dims.([]) == [[[], []], [[]]]
    end

    test "keeps quantized weights small and tied ones single", %{tmp_dir: folder} do
      tall = Nx.sin(Nx.iota({600, 65}, backend: NxShard.Backend))
      wide = Nx.as_type(Nx.transpose(tall), :bf16)
      apply = &NxShard.jit_apply(fn w -> Nx.dot(Nx.iota({2, 65}) |> Nx.cos(), w) end, [&1.wide])

      for bits <- [4, 8] do
        saved = NxShard.quantize(%{tall: tall, tied: tall, wide: wide}, bits: bits)
        Checkpoint.save(saved, folder)
        loaded = Checkpoint.load(folder, like: saved)
        assert bits(loaded) == bits(saved)
        assert bits(apply.(loaded)) == bits(apply.(saved))
        assert {held(loaded.tall), held(loaded.wide)} == {held(saved.tall), held(saved.wide)}
        assert [["tall", "wide"]] == for(f <- data_files(folder), do: Map.keys(header(f)))

        Nx.backend_deallocate(loaded.tall)
        assert bits(loaded.tied) == bits(saved.tied)
      end
    end

    test "of format version 1 still loads" do
      plain = sample()
      four = NxShard.quantize(plain.four, bits: 4)
      expected = %{plain | four: four, eight: NxShard.quantize(plain.eight)}
      expected = Map.put(expected, :tied, four)
      folder = "test/fixtures/checkpoints/version_1"
      loaded = Checkpoint.load(folder, like: Nx.to_template(expected), mesh: Mesh.new(x: 3))

      exact = [:columns, :state]
      assert bits(Map.take(loaded, exact)) == bits(Map.take(plain, exact))
      assert NxShard.sharding(loaded.columns).dims == [[], [:x]]

      for {name, bound} <- [four: 12, tied: 12, eight: 1] do
        original = if name == :eight, do: plain.eight, else: plain.four
        assert Nx.to_number(Nx.reduce_max(Nx.abs(Nx.subtract(loaded[name], original)))) <= bound
        assert held(loaded[name]) == held(expected[name])
      end
    end

    @tag :axon
    test "resumes Axon.Loop to the same bits and shardings", %{tmp_dir: folder} do
      seed(1)
      mesh = Mesh.new(data: 2, model: 2)

      model =
        Axon.input("x", shape: {nil, 4})
        |> Axon.dense(8, name: "hidden")
        |> Axon.batch_norm()
        |> Axon.dropout(seed: 1)
        |> Axon.dense(1)

      rows = {%{0 => :data}, %{0 => :data}}
      data = for _ <- 1..2, do: NxShard.shard({random({6, 4}), random({6, 1})}, mesh, rows)
      {init, _predict} = Axon.build(model, compiler: NxShard, mode: :train)
      state = init.(Nx.template({6, 4}, :f32), Axon.ModelState.empty())
      state = NxShard.shard(state, mesh, %{data: %{"hidden" => %{"kernel" => %{1 => :model}}}})

      loop = Axon.Loop.trainer(model, :mean_squared_error, Polaris.Optimizers.adam(), log: 0)
      loop = %{loop | output_transform: & &1.step_state}
      run = &Axon.Loop.run(&1, data, state, epochs: &2, compiler: NxShard, mesh: mesh)
      halfway = run.(loop, 2)
      Checkpoint.save(halfway, folder)

      loaded = Checkpoint.load(folder, like: Nx.to_template(halfway), mesh: mesh)
      assert shardings(loaded) == shardings(halfway)
      resumed = run.(Axon.Loop.from_state(loop, struct!(Axon.Loop.State, step_state: loaded)), 2)
      unbroken = run.(loop, 4)
      assert bits(resumed) == bits(unbroken)
      assert shardings(resumed) == shardings(unbroken)
      assert NxShard.sharding(resumed.model_state.data["hidden"]["kernel"]).dims == [[], [:model]]
    end
  end

  describe "saving" do
    test "replaces only its own files", %{tmp_dir: folder} do
      for name <- ~w(model.safetensors nx_shard-0123456789abcdef-0-0.safetensors),
          do: File.write!(Path.join(folder, name), "")

      for n <- 1..2, do: Checkpoint.save(%{n: n}, folder)
      assert Nx.to_number(Checkpoint.load(folder)["n"]) == 2

      assert ["model.safetensors", "nx_shard-" <> _, "nx_shard.index.json"] =
               Enum.sort(File.ls!(folder))
    end

    test "takes turns with another, even through a link", %{tmp_dir: folder} do
      [real, link] = paths = [Path.join(folder, "real"), Path.join(folder, "link")]
      File.mkdir!(real)
      File.ln_s!(real, link)
      saved = %{w: Nx.iota({1000}, backend: NxShard.Backend)}

      for _round <- 1..3 do
        paths
        |> Enum.map(&Task.async(Checkpoint, :save, [saved, &1]))
        |> Task.await_many(:infinity)

        assert Nx.to_binary(Checkpoint.load(real, like: saved).w) == Nx.to_binary(saved.w)
      end
    end

    test "leaves a whole checkpoint whenever it is killed", %{tmp_dir: folder} do
      state = &Map.new(1..6, fn name -> {name, Nx.tensor([&1, name])} end)
      Checkpoint.save(state.(0), folder)

      # Each round lets the save get further, until one completes.
      rounds =
        Enum.find(1..1000, fn round ->
          {old, new} = {bits(Checkpoint.load(folder, like: state.(0))), state.(round)}
          {pid, monitor} = spawn_monitor(fn -> Checkpoint.save(new, folder) end)
          kill_after(pid, round * round * 150)
          assert_receive {:DOWN, ^monitor, :process, _pid, reason}, 60_000
          assert reason in [:normal, :killed]
          assert bits(Checkpoint.load(folder, like: new)) in [old, bits(new)]
          reason == :normal
        end)

      assert rounds
      assert length(File.ls!(folder)) == 2
    end

    test "refuses what it cannot save, and keeps the checkpoint", %{tmp_dir: folder} do
      Checkpoint.save(%{n: 1}, folder)
      gone = tap(Nx.iota({2}, backend: NxShard.Backend), &Nx.backend_deallocate/1)

      for {container, message} <- [
            {%{"a.b" => 1, a: %{b: 2}}, ~r/"a.b" is taken/},
            {%{__metadata__: 1}, ~r/"__metadata__" is taken/},
            {Nx.template({2}, :f32), ~r/got a template/},
            {gone, ~r/deallocated/}
          ],
          do: assert_raise(ArgumentError, message, fn -> Checkpoint.save(container, folder) end)

      assert_raise CheckpointError,
                   ~r/index.json.below cannot be written.*: not a directory/,
                   fn ->
                     Checkpoint.save(1, Path.join(folder, "nx_shard.index.json/below"))
                   end

      assert Nx.to_number(Checkpoint.load(folder)["n"]) == 1
    end
  end

  defp kill_after(pid, reductions) do
    case Process.info(pid, :reductions) do
      {:reductions, done} when done < reductions -> :erlang.yield() && kill_after(pid, reductions)
      _enough -> Process.exit(pid, :kill)
    end
  end

  describe "loading" do
    setup %{tmp_dir: folder} do
      Checkpoint.save(%{w: Nx.iota({2, 3})}, folder)
      %{data: hd(data_files(folder)), index: Path.join(folder, "nx_shard.index.json")}
    end

    test "names a file that is missing, cut or altered", %{tmp_dir: folder, data: data} do
      whole = File.read!(data)

      for size <- 0..(byte_size(whole) - 1) do
        File.write!(data, binary_part(whole, 0, size))
        refused(folder, data, "cut short")
        File.write!(data, whole)
        flip_bit(data, size + 1)
        refused(folder, data, "")
      end

      File.write!(data, whole <> "more")
      refused(folder, data, "4 bytes after its last tensor")
      File.rm!(data)
      refused(folder, data, "no such file")
    end

    test "names an index that is altered, newer or missing", %{tmp_dir: folder, index: index} do
      text = File.read!(index)

      for {changed, problem} <- [
            {String.replace(text, "s32", "f32"), "has been altered"},
            {String.replace(text, ~s("version":1), ~s("version":2)), "format version 2"},
            {binary_slice(text, 0..-2//1), "valid JSON"},
            {"{}", "not the index"}
          ] do
        File.write!(index, changed)
        refused(folder, index, problem)
      end

      File.rm!(index)
      refused(folder, folder, "has none of nx_shard.index.json")
      refused(folder <> "/absent", folder <> "/absent", "no such file")
    end

    test "trusts nothing in an index", %{tmp_dir: folder, index: index, data: data} do
      text = File.read!(index)
      piece = &put_in(&1, ["pieces", Access.at(0), &2], &3)
      huge = 2 ** 40

      stripes = fn %{"pieces" => [one]} = entry ->
        pieces =
          for n <- 0..1,
              do: %{one | "file" => "#{n}", "ranges" => [for(at <- n..257//2, do: [at, at + 1])]}

        %{entry | "shape" => [258], "pieces" => pieces}
      end

      for {change, named, problem} <- [
            {&piece.(&1, "file", "../x"), index, "not a file in its own folder"},
            {&piece.(&1, "file", data), index, "not a file in its own folder"},
            {&piece.(&1, "ranges", [[[0, 1]], [[0, 3]]]), index, "invalid entry"},
            {&piece.(&1, "ranges", [[[1, 3]], [[0, 3]]]), index, "invalid entry"},
            {stripes, index, "invalid entry"},
            {&piece.(&1, "checksum", 1), index, "invalid entry"},
            {&%{&1 | "pieces" => &1["pieces"] ++ &1["pieces"]}, index, "invalid entry"},
            {&%{&1 | "type" => "no_such_type"}, index, "invalid entry"},
            {&Map.put(&1, "axes", [["x"], ["x"]]), index, "invalid entry"},
            {&Map.put(&1, "quantized", %{"bits" => 8, "along" => 0}), index, "invalid entry"},
            {&Map.put(&1, "same_as", "w"), index, "invalid entry"},
            {&piece.(%{&1 | "shape" => [huge]}, "ranges", [[[0, huge]]]), data, "lacks \"w\""}
          ] do
        File.write!(index, text)
        forge_index(folder, &Map.update!(&1, "w", change))
        refused(folder, named, problem)
      end
    end

    test "lazily reads a tensor when it is asked for", %{tmp_dir: folder, data: data} do
      %{"w" => lazy} =
        Checkpoint.load(folder, lazy: true, mesh: Mesh.new(x: 2), spec: %{"w" => %{1 => :x}})

      assert bits(Nx.to_tensor(lazy)) == bits(Nx.iota({2, 3}))
      assert NxShard.sharding(Nx.to_tensor(lazy)).dims == [[], [:x]]

      File.write!(data, binary_slice(File.read!(data), 0..-2//1))
      assert_raise CheckpointError, "#{data} is cut short", fn -> Nx.to_tensor(lazy) end
      File.rm!(data)
      assert_raise CheckpointError, ~r/no such file/, fn -> Nx.to_tensor(lazy) end
    end

    test "says how :like or an option is wrong", %{tmp_dir: folder} do
      like = &[like: %{&1 => Nx.template(&2, &3)}]
      refused(folder, folder, ~s(no tensor "ww". The nearest name is "w"), like.(:ww, {2}, :s32))
      refused(folder, folder, "{2, 3}, but expected s32 of shape {6}", like.(:w, {6}, :s32))
      refused(folder, folder, "but expected f32", like.(:w, {2, 3}, :f32))
      assert_raise ArgumentError, ~r/needs a :mesh/, fn -> Checkpoint.load(folder, spec: %{}) end
    end
  end

  describe "files from elsewhere" do
    test "load whole or in part, and make no atoms", %{tmp_dir: folder} do
      header = %{
        "__metadata__" => %{format: "pt"},
        "never_an_atom_1" => entry("BOOL", [3], 0, 3),
        "a.b" => entry("F32", [], 3, 7)
      }

      path = Path.join(folder, "model.safetensors")
      data = <<1, 0, 1, 1.5::float-little-32>>
      write_safetensors(path, header, data)
      expected = bits(%{"never_an_atom_1" => Nx.u8([1, 0, 1]), "a.b" => Nx.f32(1.5)})
      assert bits(Checkpoint.load(path)) == expected
      assert bits(Checkpoint.load(folder)) == expected
      assert_raise ArgumentError, fn -> String.to_existing_atom("never_an_atom_1") end

      for {odd, problem} <- [{entry("F32", [0], 7, 7), "empty"}, {entry("F4", [], 7, 7), "F4"}] do
        write_safetensors(path, Map.put(header, "odd", odd), data)
        refused(path, path, problem)
        assert Nx.to_number(Checkpoint.load(path, like: %{a: %{b: 0.0}}).a.b) == 1.5
      end
    end

    test "load through Hugging Face's index and links", %{tmp_dir: folder} do
      write_safetensors(Path.join(folder, "blob"), %{a: entry("U8", [1], 0, 1)}, <<1>>)
      File.ln_s!("blob", Path.join(folder, "1.safetensors"))
      second = Path.join(folder, "2.safetensors")
      write_safetensors(second, %{b: entry("U8", [1], 0, 1)}, <<2>>)
      index = Path.join(folder, "model.safetensors.index.json")
      list = &File.write!(index, :json.encode(%{weight_map: %{a: "1.safetensors", b: &1}}))

      list.("2.safetensors")
      assert bits(Checkpoint.load(folder)) == bits(%{"a" => Nx.u8([1]), "b" => Nx.u8([2])})
      list.("1.safetensors")
      refused(index, Path.join(folder, "1.safetensors"), ~s(lacks "b"))

      for name <- [second, "../2.safetensors", "..", 7] do
        list.(name)
        refused(folder, index, "not a file in its own folder")
      end
    end

    test "are refused if their header is false", %{tmp_dir: folder} do
      path = Path.join(folder, "bad.safetensors")

      for {header, problem} <- [
            {%{a: entry("U8", [2 ** 40], 0, 2 ** 40)}, "cut short"},
            {%{a: entry("U8", [2 ** 40], 0, 4)}, "invalid entry"},
            {%{a: entry("U8", [4], -4, 0)}, "invalid entry"},
            {%{a: entry("U8", [-2, -2], 0, 4)}, "invalid entry"},
            {%{a: entry("U8", [4.0], 0, 4)}, "invalid entry"},
            {%{a: 1}, "invalid entry"},
            {%{a: entry("U8", [4], 0, 4), b: entry("U8", [4], 0, 4)}, "overlap"},
            {<<"{\"", 255, "\":1}">>, "valid JSON"},
            {"[]", "not a safetensors file"}
          ] do
        refused(write_safetensors(path, header, "1234"), path, problem)
      end

      File.write!(path, <<2 ** 60::little-64, "{}">>)
      refused(path, path, "ends within its header")
      File.write!(path, "version https://git-lfs.github.com/spec/v1\n")
      refused(path, path, "git lfs pull")

      File.open!(path, [:write], fn file ->
        :file.pwrite(file, [{0, <<2 ** 26::little-64, "{">>}, {2 ** 26 + 7, "}"}])
      end)

      refused(path, path, "the limit is")
    end
  end
end
