defmodule NxShard.RandomProgram do
  @moduledoc """
  Builds a random program while evaluating it, an op at a time, on the default backend.

  Only small whole numbers feed later ops, so every intermediate is exact in every type, and a
  comparison or a sort can never tip on a rounding error. Other values become results.
  """

  alias NxShard.RandomOps

  defstruct size: :small, inputs: [], steps: [], values: %{}, usable: [], results: []

  @largest 64

  @most_elements %{small: 2000, large: 300_000}

  def new(length, size \\ :small) do
    program = Enum.reduce(1..length, %__MODULE__{size: size}, fn _, program -> grow(program) end)
    last = List.last(program.steps).result

    %{
      program
      | results: Enum.uniq([last | program.results ++ Enum.take_random(program.usable, 2)])
    }
  end

  def args(program), do: [program.inputs |> Enum.map(&program.values[&1]) |> List.to_tuple()]

  def function(%{inputs: inputs, steps: steps, results: results}) do
    fn args ->
      values =
        Enum.reduce(steps, Map.new(Enum.zip(inputs, Tuple.to_list(args))), fn step, values ->
          Map.put(values, step.result, apply(step.fun, Enum.map(step.operands, &values[&1])))
        end)

      results |> Enum.map(&values[&1]) |> List.to_tuple()
    end
  end

  @doc "The gradient of the program's exact floats in its float inputs, or nil if Nx has none."
  def gradient(program) do
    float? = &(program.values[&1].type in [f: 32, f: 64])
    computed = Enum.filter(program.usable -- program.inputs, float?)
    forward = function(%{program | results: computed})
    weigh = &Nx.sum(Nx.multiply(&1, Nx.remainder(Nx.iota(&1.shape), 3)))

    loss =
      &(&1
        |> forward.()
        |> Tuple.to_list()
        |> Enum.map(weigh)
        |> Enum.reduce(fn a, b -> Nx.add(a, b) end))

    gradient = fn args ->
      slopes = Tuple.to_list(Nx.Defn.grad(args, loss))
      List.to_tuple(for {slope, id} <- Enum.zip(slopes, program.inputs), float?.(id), do: slope)
    end

    # On any backend but its own, the Evaluator cannot run a reducer that branches.
    # Nx's gradient of a window scatter has an op for each window.
    beyond = if program.size == :large, do: [:window_scatter_max, :window_scatter_min], else: []

    if ops(program) -- [:reduce, :window_reduce | beyond] == ops(program) and
         Nx.Defn.debug_expr_apply(gradient, args(program)) != {},
       do: gradient
  rescue
    _no_gradient -> nil
  end

  def ops(program), do: Enum.map(program.steps, & &1.op)

  defp grow(program) do
    {first, grown} =
      if program.usable == [] or :rand.uniform(8) == 1,
        do: input(program, shape(program.size), RandomOps.random_type()),
        else: {Enum.random(Enum.take(program.usable, 3)), program}

    try_op(grown, first, RandomOps.random_name()) || grow(program)
  end

  defp shape(:small), do: RandomOps.random_shape()
  defp shape(:large), do: RandomOps.large_shape()

  defp try_op(program, first, op) do
    x = program.values[first]
    {shapes, fun} = RandomOps.draw(op, x)
    true = Enum.all?(shapes, &(Tuple.product(&1) <= @most_elements.large))
    {others, program} = Enum.map_reduce(shapes, program, &operand(&2, &1, x.type))
    operands = Enum.map([first | others], &program.values[&1])
    true = Nx.size(Nx.Defn.debug_expr_apply(fun, operands)) in 1..@most_elements[program.size]
    value = Nx.Defn.jit_apply(fun, operands, compiler: Nx.Defn.Evaluator)

    if not oracle_fault?(op, operands, value) and
         trustworthy?(fun, operands, value) do
      id = map_size(program.values)
      step = %{op: op, fun: fun, operands: [first | others], result: id}

      program = %{
        program
        | steps: program.steps ++ [step],
          values: Map.put(program.values, id, value)
      }

      if exact?(op, value),
        do: %{program | usable: [id | program.usable]},
        else: %{program | results: [id | program.results]}
    end
  rescue
    # Nx refuses the arguments, a tensor is too large, or BinaryBackend refuses the data.
    _ -> nil
  end

  defp operand(program, shape, type) do
    known = Enum.filter(program.usable, &(program.values[&1].shape == shape))

    if known != [] and :rand.uniform(3) > 1,
      do: {Enum.random(known), program},
      else: input(program, shape, Enum.random([type, type, RandomOps.random_type()]))
  end

  defp input(program, shape, type) do
    range = if match?({:u, _}, type), do: 0..3, else: -2..3

    part = fn -> Enum.random(if type == {:s, 2}, do: -2..1, else: range) end
    number = if match?({:c, _}, type), do: fn -> Complex.new(part.(), part.()) end, else: part

    value =
      for(_ <- 1..Tuple.product(shape)//1, do: number.())
      |> Nx.tensor(type: type)
      |> Nx.reshape(shape)

    id = map_size(program.values)

    {id,
     %{
       program
       | inputs: program.inputs ++ [id],
         values: Map.put(program.values, id, value),
         usable: program.usable ++ [id]
     }}
  end

  # Where BinaryBackend's answer is wrong. numerics_test.exs has the right ones.
  defp oracle_fault?(op, [%{type: {:c, _}} | _], _value)
       when op in [:sign, :acos, :acosh, :all, :any, :select], do: true

  defp oracle_fault?(:as_type, [x], value),
    do: narrow_float?(value) and parts(value) != parts(Nx.real(x))

  defp oracle_fault?(:pad, [x, fill], _value), do: x.type != Nx.Type.merge(x.type, fill.type)

  defp oracle_fault?(:pow, operands, _value) do
    Enum.any?(operands, &match?({:c, _}, &1.type)) and
      Enum.any?(operands, &(0 in Nx.to_flat_list(Nx.not_equal(&1, 0))))
  end

  defp oracle_fault?(_op, _operands, _value), do: false

  # Complex 0.6 has no IEEE results, and BinaryBackend truncates to narrow floats where it should
  # round. Other tests check both against the definition.
  defp trustworthy?(fun, operands, value) do
    cond do
      not Enum.all?(parts(value), &is_number/1) ->
        false

      narrow_float?(value) ->
        widened = Enum.map(operands, &if(narrow_float?(&1), do: Nx.as_type(&1, :f32), else: &1))
        parts(value) == parts(Nx.Defn.jit_apply(fun, widened, compiler: Nx.Defn.Evaluator))

      true ->
        true
    end
  end

  defp narrow_float?(%{type: {family, bits}}), do: family not in [:s, :u] and bits < 32

  defp exact?(op, value) do
    whole? = &(&1 == trunc(&1) and abs(&1) <= @largest)
    op not in RandomOps.rounding() and Enum.all?(parts(value), whole?)
  end

  defp parts(tensor) do
    Enum.flat_map(
      Nx.to_flat_list(tensor),
      &if(is_struct(&1, Complex), do: [&1.re, &1.im], else: [&1])
    )
  end
end
