defmodule NxShard.MLIR.TaskTest do
  use ExUnit.Case

  import ExUnit.CaptureIO

  alias NxShard.JaxCase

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

  test "explains and helps without inputs" do
    assert run([hd(@files), "--explain"]) =~ "all_reduce/x"
    assert run(["--help"]) =~ "PROGRAM.mlir IN.npy... --out DIR"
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
          {[a, "--explain"], ~r/in0.npy: line 1, column 1: expected an op/}
        ] do
      assert_raise Mix.Error, message, fn -> run(argv) end
    end
  end

  test "the demo trains from exported programs" do
    output = capture_io(fn -> Code.eval_file("examples/digits/exported.exs") end)
    assert output =~ "mesh: [data: 2, model: 2]" and output =~ "all_reduce/model"
    [_line, accuracy] = Regex.run(~r/Accuracy on the held-out digits: ([\d.]+)%/, output)
    assert String.to_float(accuracy) >= 95
  end
end
