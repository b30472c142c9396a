defmodule NxShard.MLIR.OpsTest do
  # What StableHLO allows, but JAX does not write for the CPU.
  use ExUnit.Case, async: true

  import NxShard.MLIRText

  alias NxShard.{JaxCase, MLIR}

  # A capital stands for a common type.
  defp run(body, type) do
    types = %{
      "I" => "tensor<i32>",
      "B" => "tensor<i1>",
      "V" => "tensor<7xi32>",
      "M" => "tensor<2x2xf32>"
    }

    expand = &Regex.replace(~r/\b[IBVM]\b/, &1, fn letter -> types[letter] end)

    evaluate(
      expand.("%v = stablehlo.constant dense<[5, -3, 0, 3, -5, 1, 3]> : V\n" <> body),
      expand.(type)
    )
  end

  test "a sort takes any comparator, and is stable" do
    body = """
    %r = "stablehlo.sort"(%v) ({ ^bb0(%a: I, %b: I):
      %x = stablehlo.abs %a : I
      %y = stablehlo.abs %b : I
      %c = stablehlo.compare GT, %x, %y : (I, I) -> B
      stablehlo.return %c : B }) : (V) -> V
    """

    assert run(body, "V") == [5, -5, -3, 3, 3, 1, 0]
  end

  test "a reduction counts its initial value once, and keeps the order" do
    sum = "%c = stablehlo.constant dense<100> : I\n%r = stablehlo.reduce(%v init: %c)"
    assert run("#{sum} applies stablehlo.add across dimensions = [0] : (V, I) -> I", "I") == [104]
    last = "reducer(%a: I, %b: I) { stablehlo.return %b : I }"
    assert run("#{sum} across dimensions = [0] : (V, I) -> I #{last}", "I") == [3]
  end

  test "a scatter updates several tensors, in order, and skips what is out of range" do
    body = """
    %i = stablehlo.constant dense<[1, 1, 7, -1, 0, 1, 6]> : V
    %r, %other = "stablehlo.scatter"(%v, %v, %i, %v, %i) ({ ^bb0(%a: I, %b: I, %c: I, %d: I):
      %x = stablehlo.multiply %a, %c : I
      %y = stablehlo.add %x, %d : I
      stablehlo.return %y, %b : I, I
    }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
      scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (V, V, V, V, V) -> (V, V)
    """

    assert run(body, "V") == [-25, 44, 0, 3, -5, 1, 15]
  end

  test "tuples, if, map and broadcast" do
    body = """
    %c = stablehlo.constant dense<2> : I
    %p = stablehlo.constant dense<false> : B
    %w = stablehlo.broadcast %c, sizes = [7] : (I) -> V
    %t = stablehlo.tuple %c, %w : tuple<I, V>
    %g = stablehlo.get_tuple_element %t[1] : (tuple<I, V>) -> V
    %r = "stablehlo.if"(%p) ({ stablehlo.return %v : V }, {
      %m = "stablehlo.map"(%v, %g) ({ ^bb0(%a: I, %b: I):
        %x = stablehlo.multiply %a, %b : I
        %y = stablehlo.add %x, %c : I
        stablehlo.return %y : I }) {dimensions = array<i64: 0>} : (V, V) -> V
      stablehlo.return %m : V }) : (B) -> V
    """

    assert run(body, "V") == [12, -4, 2, 8, -8, 4, 8]
  end

  test "get_tuple_element in the generic syntax" do
    body = """
    %c = stablehlo.constant dense<2> : I
    %t = "stablehlo.tuple"(%v, %c) : (V, I) -> tuple<V, I>
    %r = "stablehlo.get_tuple_element"(%t) <{index = 1 : i32}> : (tuple<V, I>) -> I
    """

    assert run(body, "I") == [2]
  end

  test "a propagation barrier lets shardings pass only in its direction" do
    split = ~s( {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>})

    dims = fn barrier, argument, result ->
      text = """
      sdy.mesh @mesh = <["y"=4]>
      func.func @main(%a: T#{argument}) -> (T#{result}) { %r = #{barrier}  return %r : T }
      """

      plan = text |> String.replace("T", "tensor<8xf32>") |> MLIR.parse!() |> MLIR.explain()
      Enum.map(plan.inputs ++ plan.outputs, &(&1.dims == [["y"]]))
    end

    for {direction, number} <- Enum.with_index(~w(NONE FORWARD BACKWARD)),
        barrier <- [
          "sdy.propagation_barrier %a allowed_direction=#{direction} : T",
          ~s|"sdy.propagation_barrier"(%a) <{allowed_direction = #{number} : i32}> : (T) -> T|
        ] do
      assert dims.(barrier, split, "") == [true, direction == "FORWARD"]
      assert dims.(barrier, "", split) == [direction == "BACKWARD", true]
    end
  end

  @tag :openblas
  test "LAPACK's routines divide a sharded batch among the devices" do
    for {name, routine} <- [
          {"eig", "eig"},
          {"complex_svd", "svd"},
          {"pivoted_qr", "pivoted_qr"},
          {"tridiagonal_solve", "tridiagonal_solve"}
        ] do
      plan = MLIR.explain(MLIR.parse!(JaxCase.text("test/fixtures/jax/cases/#{name}")))
      calls = Regex.scan(~r/= #{routine} %.* batch=1 .*/, plan.program)
      assert calls != [] and Enum.all?(calls, &(hd(&1) =~ "[4/y, "))
    end
  end

  test "an op that breaks its signature is told how" do
    for {body, message} <- [
          {"%r = stablehlo.abs %v, %v : V", "it needs 1 operand(s), but has 2"},
          {"%r = stablehlo.sqrt %v : V", "operand 1 is tensor<7xi32>, but must hold floats or"},
          {"%r = stablehlo.cholesky %v : V",
           "operand 1 is tensor<7xi32>, but must have rank 2 or more"},
          {"%r = stablehlo.reverse %v, dims = [0] : (V) -> I", "must fit the sizes of operand 1"},
          {"%r = stablehlo.reshape %v : (V) -> M", "must fit the element type of operand 1"},
          {~s|%r = "stablehlo.sort"(%v) : (V) -> V|, "it needs 1 region(s), but has 0"},
          {"%r = stablehlo.slice %v [0:2] : (V) -> V",
           "it gives (tensor<2xi32>), not (tensor<7xi32>)"},
          {"%e = stablehlo.slice %v [0:0] : (V) -> tensor<0xi32> %r = stablehlo.transpose %e, dims = [0] : (tensor<0xi32>) -> V",
           "an operand is empty"},
          {"%r = stablehlo.get_tuple_element %v[0] : (V) -> V", "its operand must be a tuple"}
        ] do
      error =
        assert_raise ArgumentError, ~r/^line 4, column \d+: invalid /, fn -> run(body, "V") end

      assert error.message =~ message
    end
  end

  test "a complex number is true by its real part, and a format without a fraction has no NaN" do
    complex = "%z = stablehlo.constant dense<[(0.0, 1.0), (2.0, 0.0)]> : tensor<2xcomplex<f32>>"
    convert = "%r = stablehlo.convert %z : (tensor<2xcomplex<f32>>) -> tensor<2xi1>"
    assert run("#{complex} #{convert}", "tensor<2xi1>") == [0, 1]

    floats = "%x = stablehlo.constant dense<[[0x7FC00000, 1.4], [1.6, -0.3]]> : M"

    assert run("#{floats} %r = stablehlo.reduce_precision %x, format = e8m0 : M", "M") == [
             :infinity,
             1,
             2,
             -0.25
           ]
  end

  test "a complex number keeps both of its parts" do
    for {bits, infinity, nan} <- [
          {32, 0x7F8 * 2 ** 20, 0x7FC * 2 ** 20},
          {64, 0x7FF * 2 ** 52, 0x7FF8 * 2 ** 48}
        ] do
      words =
        for sign <- [0, 2 ** (bits - 1)],
            size <- [0, 1, 2 ** (bits - 2), infinity],
            do: sign + size

      pairs = for a <- [nan | words], b <- [nan | words], do: [a, b]

      [u, f, c] =
        for type <- ["ui#{bits}", "f#{bits}", "complex<f#{bits}>"], do: "tensor<81x#{type}>"

      parts =
        for {name, words} <- Enum.zip(~w(a b), Enum.zip_with(pairs, & &1)) do
          """
          %#{name}w = stablehlo.constant dense<[#{Enum.join(words, ", ")}]> : #{u}
          %#{name} = stablehlo.bitcast_convert %#{name}w : (#{u}) -> #{f}
          """
        end

      for {part, expected} <- Enum.zip(~w(real imag), Enum.zip_with(pairs, & &1)) do
        body = """
        #{parts}%c = stablehlo.complex %a, %b : #{c}
        %p = stablehlo.#{part} %c : (#{c}) -> #{f}
        %r = stablehlo.bitcast_convert %p : (#{f}) -> #{u}
        """

        assert run(body, u) == expected
      end
    end
  end

  test "a convolution reverses its window" do
    body = """
    %x = stablehlo.reshape %v : (V) -> tensor<1x7x1xi32>
    %k = stablehlo.constant dense<[[[1]], [[10]]]> : tensor<2x1x1xi32>
    %r = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {stride = [2], reverse = [true]} : (tensor<1x7x1xi32>, tensor<2x1x1xi32>) -> tensor<1x3x1xi32>
    """

    assert run(body, "tensor<1x3x1xi32>") == [47, 3, -49]
  end

  @tag :openblas
  test "cholesky, dot and triangular_solve" do
    body = """
    %a = stablehlo.constant dense<[[4.0, 2.0], [99.0, 10.0]]> : M
    %u = stablehlo.cholesky %a, lower = false : M
    %b = stablehlo.dot %u, %u : (M, M) -> M
    %r = "stablehlo.triangular_solve"(%u, %b) {left_side = true, lower = false, unit_diagonal = false,
      transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (M, M) -> M
    """

    assert run(body, "M") == [2, 1, 0, 3]
  end

  @tag :openblas
  test "cholesky gives NaN for a semidefinite matrix, as in JAX" do
    body = """
    %a = stablehlo.constant dense<25.0> : M
    %r = stablehlo.cholesky %a, lower = true : M
    """

    assert run(body, "M") == [:nan, :nan, :nan, :nan]
  end

  test "collective_broadcast gives zeros outside its groups" do
    body = """
    %x = stablehlo.iota dim = 0 : tensor<8xi32>
    %r = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x", "y"}]>]
      out_shardings=[<@mesh, [{"x", "y"}]>] manual_axes={"x", "y"} (%a: tensor<1xi32>) {
      %b = "stablehlo.collective_broadcast"(%a) {replica_groups = dense<[[6, 1], [2, 3]]> : tensor<2x2xi64>}
        : (tensor<1xi32>) -> tensor<1xi32>
      sdy.return %b : tensor<1xi32>
    } : (tensor<8xi32>) -> tensor<8xi32>
    """

    assert run(body, "tensor<8xi32>") == [0, 6, 2, 2, 0, 0, 6, 0]
  end
end
