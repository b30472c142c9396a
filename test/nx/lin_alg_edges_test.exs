defmodule NxShard.LinAlgEdgesTest do
  use NxShard.Case, async: true

  alias Nx.LinAlg

  defp compiled(fun, shape, type \\ :f32), do: NxShard.compile(fun, [Nx.template(shape, type)])

  describe "on LAPACK" do
    @describetag :openblas

    test "a semidefinite matrix has the Cholesky factor of Nx's default" do
      for rows <- [
            [[0, 0], [0, 0]],
            [[0, 0], [0, 4]],
            [[4, 2, 6], [2, 1, 3], [6, 3, 25]],
            [[9, 21, 3], [21, 49, 7], [3, 7, 1]]
          ] do
        assert_agrees(&LinAlg.cholesky/1, [Nx.tensor(rows, type: :f32)])
      end
    end

    test "a constant matrix has one singular value, and one eigenvalue" do
      for type <- [:f32, :f64], size <- [100, 300], value <- [1.0e-30, 1.0, 1.0e30] do
        spectra = &{elem(LinAlg.svd(&1), 1), elem(LinAlg.eigh(&1), 0)}
        a = Nx.broadcast(Nx.tensor(value, type: type), {size, size})

        for values <- Tuple.to_list(NxShard.jit_apply(spectra, [a])) do
          [first | rest] = Enum.map(Nx.to_flat_list(values), &(&1 / value / size))
          assert_in_delta first, 1, 1.0e-4
          assert Enum.all?(rest, &(abs(&1) < 1.0e-4))
        end
      end
    end

    test "a matrix past the limit is refused, with the op, the size and the limit" do
      for {name, fun} <- [
            cholesky: &LinAlg.cholesky/1,
            determinant: &LinAlg.determinant/1,
            eigh: &LinAlg.eigh/1,
            lu: &LinAlg.lu/1,
            qr: &LinAlg.qr/1,
            solve: &LinAlg.solve(&1, &1[0]),
            svd: &LinAlg.svd/1,
            triangular_solve: &LinAlg.triangular_solve(&1, &1[0])
          ] do
        message =
          "NxShard cannot run this program: #{name} of a 46341 x 46341 matrix needs an array of 2147488281 elements, " <>
            "and LAPACK's limit is 2147483647 (2^31 - 1)"

        assert_raise ArgumentError, message, fn -> compiled(fun, {46_341, 46_341}) end
      end
    end

    test "the refusal of an SVD does not tell tall from wide" do
      for shape <- [{100_000, 3}, {3, 100_000}] do
        assert_raise ArgumentError, ~r/svd of a 3 x 100000 matrix or its transpose needs/, fn ->
          compiled(&LinAlg.svd/1, shape)
        end
      end
    end

    test "the largest squares are those that the guarantees state" do
      for {fun, type, side} <- [
            {&LinAlg.qr/1, :f32, 46_340},
            {&LinAlg.eigh/1, :f32, 32_749},
            {&LinAlg.eigh/1, :c64, 26_742},
            {&LinAlg.svd/1, :f64, 23_144}
          ] do
        assert is_function(compiled(fun, {side, side}, type))

        assert_raise ArgumentError, ~r/of a #{side + 1} x #{side + 1} matrix needs/, fn ->
          compiled(fun, {side + 1, side + 1}, type)
        end
      end
    end
  end

  describe "the determinant of a 2x2 or 3x3 matrix" do
    defp determinant(rows, type),
      do: Nx.to_number(NxShard.jit_apply(&LinAlg.determinant/1, [Nx.tensor(rows, type: type)]))

    test "is finite whenever its value is" do
      for {types, large} <- [{[:f32, :bf16, :c64], 2.0 ** 100}, {[:f64, :c128], 2.0 ** 900}],
          type <- types,
          scales <- [[large, large, 1 / large], [1 / large, 1 / large, large]] do
        rows = [[1, 2, 3], [1, -2, 3], [7, 8, 9]]
        by_row = Enum.zip_with(rows, scales, fn row, scale -> Enum.map(row, &(&1 * scale)) end)
        by_column = for row <- rows, do: Enum.zip_with(row, scales, &*/2)

        for a <- [by_row, by_column],
            do: assert(Complex.real(determinant(a, type)) == 48 * hd(scales))

        assert Complex.abs(determinant([[large, large], [large, large]], type)) == 0
      end

      assert determinant([[300, 299], [301, 300]], :f16) == 1
      assert determinant([[1.0e-150, 0], [1.0e300, 1.0e-150]], :f64) == 1.0e-150 * 1.0e-150
      assert determinant([[5.0e-324, 0], [0, 2.0 ** 1023]], :f64) == 2.0 ** -51
    end

    test "keeps what is out of range" do
      for {type, large} <- [f32: 1.0e30, f64: 1.0e300] do
        assert determinant([[0, large], [large, 0]], type) == :neg_infinity
        assert determinant([[1 / large, 0], [0, 1 / large]], type) == 0
        assert determinant([[:infinity, 1], [1, 1]], type) == :infinity
        assert determinant([[:nan, 0], [0, 0]], type) == :nan
      end
    end

    test "of integers neither wraps nor rounds on the way" do
      assert determinant([[1, 2], [3, 4]], :u8) == -2
      assert determinant([[2 ** 30 + 1, 2 ** 30], [2 ** 30, 2 ** 30 - 1]], :s32) == -1
      assert determinant([[2 ** 30, 0, 0], [0, 2 ** 30, 0], [0, 0, 2 ** 30]], :s32) == 2 ** 90
    end
  end

  test "a sort, scan or FFT is as long as a tensor may be" do
    for fun <- [&Nx.sort/1, &Nx.argsort/1, &Nx.cumulative_sum/1, &Nx.fft/1] do
      assert is_function(compiled(fun, {2 ** 44}))

      assert_raise ArgumentError, ~r/^(sort|scan|fft) of shape \{#{2 ** 45}} .* 2\^44/, fn ->
        compiled(fun, {2 ** 45})
      end

      assert_raise NxShard.MemoryLimitError, fn ->
        NxShard.jit_apply(&fun.(Nx.broadcast(&1, {2 ** 43 + 1})), [1.0])
      end
    end

    assert_raise ArgumentError, ~r/^fft of shape \{4} gives shape \{#{2 ** 45}}/, fn ->
      compiled(&Nx.fft(&1, length: 2 ** 45), {4})
    end
  end
end
