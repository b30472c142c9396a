defmodule NxShard.MLIR.TaskTest do
  use ExUnit.Case

  import ExUnit.CaptureIO

  alias NxShard.{Exports, JaxCase}

  @folder "test/fixtures/corpus/cases/matmul_k"
  @files Enum.map(~w(program.mlir in0.npy in1.npy), &Path.join(@folder, &1))

  defp run(argv), do: capture_io(fn -> Mix.Tasks.NxShard.Run.run(argv) end)

  @tag :tmp_dir
  test "writes the results", %{tmp_dir: tmp} do
    for flag <- ["--strip", "--explain"], out = Path.join(tmp, flag) do
      assert run(@files ++ ["--out", out, flag]) =~ "out0.npy: tensor<32x16xf32>"
      JaxCase.assert_results(@folder, JaxCase.arrays(out, "out"))
    end
  end

  @tag :tmp_dir
  test "runs an export on an .npz, stored or deflated", %{tmp_dir: tmp} do
    [_small, {_inputs, expected}] = Exports.calls("doubled")
    deflated = "test/fixtures/exports/calls/doubled.1.in.npz"

    for archive <- [deflated, "test/fixtures/npy/stored.npz"] do
      printed = run([Exports.path("doubled"), archive, "--explain", "--out", tmp])
      assert printed =~ "f32[8, 3]" and printed =~ "out0.npy: tensor<4xf32>"
    end

    run([Exports.path("doubled"), deflated, "--out", tmp])
    Exports.assert_results(JaxCase.arrays(tmp, "out"), expected)
  end

  test "an .npz has its arrays in the order in which they were saved" do
    assert [x, y] = NxShard.Npy.Npz.read!("test/fixtures/npy/stored.npz")
    assert JaxCase.numbers(x) == Enum.map(0..23, &(&1 / 1))
    assert JaxCase.numbers(y) == [1.0, 1.0, 1.0, 1.0]
  end

  @tag :tmp_dir
  test "a damaged .npz is refused", %{tmp_dir: tmp} do
    whole = File.read!("test/fixtures/npy/stored.npz")
    {:ok, {_name, text}} = :zip.create(~c"a.npz", [{~c"notes.txt", "a"}], [:memory])
    path = Path.join(tmp, "in.npz")

    for {bytes, message} <- [
          {binary_part(whole, 0, 200), ~r/in.npz: this .npz archive is damaged or cut short/},
          {String.replace(whole, <<23.0::float-little-32>>, "1234"), ~r/damaged.*bad_crc/},
          {text, ~r/in.npz: notes.txt: cannot read this as .npy/}
        ] do
      File.write!(path, bytes)
      assert_raise Mix.Error, message, fn -> run([Exports.path("doubled"), path, "--explain"]) end
    end
  end

  @tag :tmp_dir
  test "a result that NumPy cannot hold is refused before the run", %{tmp_dir: tmp} do
    [path, out] = for name <- ~w(program.mlir out), do: Path.join(tmp, name)
    body = "%r = stablehlo.constant dense<1> : tensor<2xi4>"
    File.write!(path, NxShard.MLIRText.program(body, "tensor<2xi4>"))

    assert_raise Mix.Error, ~r/out0.npy cannot hold a tensor<2xi4>/, fn ->
      run([path, "--out", out])
    end

    refute File.exists?(out)
  end

  test "explains and helps without inputs" do
    assert run([hd(@files), "--explain"]) =~ "all_reduce/x"
    assert run(["--help"]) =~ "PROGRAM IN.npy... --out DIR"
  end

  test "summarises a long plan, unless it is asked for the listing" do
    path = Exports.path("flax_convolutional")
    assert run([path, "--explain"]) =~ ~r/\A(.*\n){10,45}--listing shows every op/
    assert run([path, "--listing"]) =~ "%200 = "
  end

  test "says what is wrong" do
    [program, a, b] = @files

    for {argv, message} <- [
          {[], ~r/expected the file of a program/},
          {@files, ~r/expected --out DIR/},
          {@files ++ ["--output"], ~r/--output is not an option/},
          {[program, b, a, "--explain"],
           ~r/argument 1 .* shape \{32, 24\}, got f32 with shape \{24, 16\}/},
          {[program, "missing.npy", "--explain"], ~r/missing.npy.*no such file/},
          {[program, program, "--explain"], ~r/program.mlir: cannot read this as .npy/},
          {[Exports.path("doubled"), "--explain"], ~r/expected input files.*tensor<2\*bx3xf32>/},
          {[a, "--explain"], ~r/in0.npy: this is an array of NumPy's/}
        ] do
      assert_raise Mix.Error, message, fn -> run(argv) end
    end
  end

  test "the example gets JAX's losses at two batch sizes" do
    output = capture_io(fn -> Code.eval_file("examples/digits/any_batch.exs") end)
    assert output =~ "Batches of 32" and output =~ "Batches of 200"
    assert output =~ "all_reduce over data"
    losses = Regex.scan(~r/^ +\d +([\d.]+) +([\d.]+)$/m, output, capture: :all_but_first)
    assert length(losses) == 16

    for [ours, jax] <- losses,
        do: assert_in_delta(String.to_float(ours), String.to_float(jax), 1.0e-5)
  end

  test "the demo trains from exported programs" do
    output = capture_io(fn -> Code.eval_file("examples/digits/exported.exs") end)
    assert output =~ "mesh: [data: 2, model: 2]" and output =~ "all_reduce/model"
    [_line, accuracy] = Regex.run(~r/Accuracy on the held-out digits: ([\d.]+)%/, output)
    assert String.to_float(accuracy) >= 95
  end
end
