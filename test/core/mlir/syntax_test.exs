defmodule NxShard.MLIR.SyntaxTest do
  use ExUnit.Case, async: true

  import NxShard.MLIRText

  alias NxShard.{Array, JaxCase, MLIR}

  defp constant(literal, type), do: evaluate("%r = stablehlo.constant #{literal} : #{type}", type)
  defp refusal(text), do: assert_raise(ArgumentError, fn -> MLIR.parse!(text) end).message

  test "reads every spelling of a constant" do
    for {literal, type, elements} <- [
          {"7", "2xi8", [7, 7]},
          {"[[1, -2], [0x10, 255]]", "2x2xi8", [1, -2, 16, -1]},
          {"18446744073709551615", "ui64", [2 ** 64 - 1]},
          {"[1., 2.5e1, -1.0E-1, 3]", "4xf64", [1, 25, -0.1, 3]},
          {"[0x7F800000, 0xFFC00000, 1.0e39]", "3xf32", [:infinity, :nan, :infinity]},
          {"[2049.0, 2051.0, 6.0e-8, 65520.0, 0.0]", "5xf16",
           [2048, 2052, 2 ** -24, :infinity, 0]},
          {"[1.00390625, 1.01171875, 0x3F80]", "3xbf16", [1, 1.015625, 1]},
          {"[(1.0, -2.0), (0x7F800000,0.5)]", "2xcomplex<f32>", [1, -2, :infinity, 0.5]},
          {"[true, false, 1]", "3xi1", [1, 0, 1]},
          {~s("0x0100FEff"), "2xi16", [1, -2]},
          {~s("0x0000803F"), "3xf32", [1, 1, 1]},
          {~s("0x0501"), "9xi1", [1, 0, 1, 0, 0, 0, 0, 0, 1]},
          {~s("0x010001"), "3xi1", [1, 0, 1]},
          {~s("0xFF"), "9xi1", List.duplicate(1, 9)},
          {~s("0x0F07"), "2xi4", [-1, 7]},
          {"", "0x2xf32", []},
          {"[[], []]", "2x0xf32", []}
        ] do
      assert constant("dense<#{literal}>", "tensor<#{type}>") == elements
    end
  end

  test "every byte of a narrow constant is read, wherever it lies" do
    for {element, meaning} <- [
          {"i1", &min(&1, 1)},
          {"ui2", &rem(&1, 4)},
          {"ui4", &rem(&1, 16)},
          {"i2", &(rem(&1 + 2, 4) - 2)},
          {"i4", &(rem(&1 + 8, 16) - 8)}
        ],
        skipped <- 0..6 do
      bytes = Enum.to_list(255..skipped//-1)
      literal = ~s(dense<"0x#{Base.encode16(:binary.list_to_bin(bytes))}">)
      assert constant(literal, "tensor<#{length(bytes)}x#{element}>") == Enum.map(bytes, meaning)
    end
  end

  test "a large mask is read without a term for each element" do
    {bytes, count} = {:binary.copy(<<0b110>>, 100_000), 800_000}
    Process.flag(:max_heap_size, %{size: div(count, 2), error_logger: false})
    %{data: data} = MLIR.Text.Dense.from_bytes(bytes, {:bool, {count}}, 0)
    assert data == :binary.copy(<<0, 1, 1, 0, 0, 0, 0, 0>>, 100_000)
  end

  test "reads a constant from the file's resources" do
    text = program("%r = stablehlo.constant dense_resource<w> : tensor<2xi16>", "tensor<2xi16>")
    blob = ~S({-# dialect_resources: {builtin: {w: "0x0200000003000400"}} #-})
    assert [result] = MLIR.run(MLIR.parse!(text <> blob), [])
    assert JaxCase.numbers(result) == [3, 4]
    assert refusal(text) =~ "leaves out this constant's elements"
  end

  test "line ends, marks, comments and spacing change nothing" do
    for name <- ~w(corpus/cases/conv_halo corpus/cases/reduce_argmax jax/cases/generic_shardings) do
      folder = "test/fixtures/#{name}"
      text = JaxCase.text(folder)

      for variant <- [
            "\uFEFF" <> String.replace(text, "\n", "\r\n"),
            String.replace(text, "\n", " // } \"naïve %0 \r"),
            String.replace(text, "\n", " "),
            String.replace(text, [", ", " = ", " : ", " -> "], &String.trim/1),
            String.replace(
              text,
              ["(%", "[{", "[b", ", ", "tensor<"],
              &String.replace(&1, ~r/[(\[,<]/, "\t\\0\n")
            ),
            <<0xFF, 0xFE>> <> :unicode.characters_to_binary(text, :utf8, {:utf16, :little})
          ] do
        JaxCase.assert_runs(folder, MLIR.parse!(variant))
      end
    end
  end

  test "an error has the cause, the place and a remedy" do
    for {body, message} <- [
          {"%r = stablehlo.frobnicate %a : T",
           ~r/^line 3, column 6: .* op stablehlo.frobnicate. Write/},
          {~s|%r = "my.op"(%a) : (T) -> T|, ~r/^line 3, column 6: .* op my.op/},
          {"%r = stablehlo.custom_call @magic(%a) : (T) -> T",
           ~r/^line 3, .* custom call magic. Write/},
          {"stablehlo.custom_call @xla_ffi_python_cpu_callback(%a) : (T) -> ()",
           ~r/Remove jax.debug/},
          {"%r = stablehlo.add %a, %b : T", ~r/^line 3, column 24: %b is not defined/},
          {"%r = stablehlo.add %a %a : T",
           ~r/^line 3, column 23: expected `:`, got `%a`. Correct/},
          {"%r = stablehlo.add %a, %a : tensor<3xf32>",
           ~r/^line 3, .* but gets \(tensor<2xf32>, /},
          {"%a = stablehlo.abs %a : T", ~r/name is taken/},
          {"%r = stablehlo.and %a, %a : T", ~r/^line 3, column 6: invalid stablehlo.and/},
          {"%r = stablehlo.reverse %a, dims = [1] : T", ~r/dimensions below 1/},
          {"%r = stablehlo.slice %a [1:3] : (T) -> T", ~r/outside the operand/},
          {"%r = stablehlo.abs %a : tensor<*xf32>", ~r/^line 3, column 32: .* rank/},
          {"%r = stablehlo.abs %a : tensor<2xf80>", ~r/no element type f80/},
          {"%r = stablehlo.constant dense<[1.0]> : T", ~r/^line 3, column 35: expected 2 items/},
          {"%r = stablehlo.constant dense<256> : tensor<i8>", ~r/an element of tensor<i8>/},
          {~s(%r = stablehlo.constant dense<"0x00"> : T),
           ~r/has 1 bytes, but tensor<2xf32> takes 8/},
          {"%r = call @main(%a) : (T) -> T", ~r/cannot call itself/},
          {"%r = call @other(%a) : (T) -> T", ~r/not in the program/},
          {~s(%r = sdy.reshard %a <@mesh, [{"z"}]> : T), ~r/^line 3, .* no axis "z"/},
          {~s(%r = sdy.reshard %a <@mesh, [{"x", "x"}]> : T), ~r/uses a mesh axis twice/},
          {~s|%r = "stablehlo.all_gather"(%a) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (T) -> T|,
           ~r/outside a manual region/}
        ] do
      assert refusal(String.replace(program("%a: T", body, "T"), "T", "tensor<2xf32>")) =~ message
    end

    assert refusal("") =~ "no function @main"
    assert refusal("module {\r\n  func.func @main(") =~ ~r/^line 2, column 19: .* the text ends/
    assert refusal("HloModule jit_f") =~ ~r/XLA's HLO.*as_text/
  end

  test "wrong arguments and options are named" do
    program = MLIR.parse!(program("%r: tensor<2xf32>", "", "tensor<2xf32>"))
    good = %Array{type: {:f, 32}, shape: {2}, data: <<0::64>>}

    for {args, opts, message} <- [
          {[], [], ~r/takes 1 argument\(s\), got 0/},
          {[%{good | shape: {1, 2}}], [],
           ~r/must be f32 with shape \{2\}, got f32 with shape \{1, 2\}/},
          {[%{good | type: {:s, 32}}], [], ~r/got s32 .* Convert it/},
          {[%{good | data: ""}], [], ~r/cannot have 0 bytes/},
          {[good], [mesh: Nx.Defn.Mesh.new(x: 8)], ~r/mesh of shape \{2, 4\}, got \{8\}/},
          {[good], [shardings: :drop], ~r/:keep or :strip/}
        ] do
      assert_raise ArgumentError, message, fn -> MLIR.run(program, args, opts) end
    end
  end

  # Reductions count work, whatever the machine's load.
  defp work(fun) do
    {:reductions, before} = Process.info(self(), :reductions)
    fun.()
    elem(Process.info(self(), :reductions), 1) - before
  end

  defp calls(count, each) do
    Enum.map_join(0..count, "\n", fn i ->
      body = if i < count, do: String.duplicate("call @f#{i + 1}() : () -> ()\n", each)
      "func.func @#{if i == 0, do: "main", else: "f#{i}"}() { #{body} return }"
    end)
  end

  test "past a limit, the refusal is quick" do
    for {text, message} <- [
          {String.duplicate("module {", 100_000), "nested more than 200 deep"},
          {"module attributes {a = " <> String.duplicate("[", 1_000_000), "nested more than 200"},
          {"#a = loc" <> String.duplicate("(", 1_000_000), "nested more than 200"},
          {calls(300, 1), "nested more than 200"},
          {calls(60, 2), "over 2000000 ops"},
          {"#a = " <> String.duplicate("9", 1_000_000), "at most 1100 digits"},
          {program("", "tensor<#{String.duplicate("1x", 100_000)}f32>"), "at most 32 dimensions"},
          {program("", "tensor<9999999x9999999xf32>"), "2^44 elements"}
        ] do
      assert work(fn -> assert refusal(text) =~ message end) < 500_000
    end
  end

  test "parsing takes linear work" do
    chain = fn n ->
      body = for i <- 1..n, do: "%#{i} = stablehlo.add %#{i - 1}, %0 : tensor<f32> // loc\n"
      program("%0: tensor<f32>", "#{body}%r = stablehlo.abs %#{n} : tensor<f32>", "tensor<f32>")
    end

    list =
      &program(
        "%r = stablehlo.constant dense<[#{Enum.join(1..&1, ".5, ")}]> : tensor<#{&1}xf32>",
        "tensor<#{&1}xf32>"
      )

    for text <- [chain, list] do
      [small, large] =
        for n <- [500, 5000], source = text.(n), do: work(fn -> MLIR.parse!(source) end)

      assert large < 13 * small
    end
  end

  test "input creates no atoms" do
    text =
      String.replace(
        JaxCase.text("test/fixtures/corpus/cases/shard_map_psum"),
        ~w(mesh_ "x" jit_ mhlo),
        &String.replace(&1, ~r/\w+/, "unseen_\\0")
      )

    assert MLIR.explain(MLIR.parse!(text)).mesh.axis_names == ["unseen_x", "y"]

    for name <- ~w(unseen_x unseen_mhlo.num_partitions unseen_jit_shard_map_psum),
        do: assert_raise(ArgumentError, fn -> String.to_existing_atom(name) end)
  end
end
