defmodule NxShard.Runtime.NIFTest do
  use ExUnit.Case

  alias NxShard.Checkpoint.Runs
  alias NxShard.Runtime.{Cgroup, NIF}

  @waits "mesh 1\n%0 = input : u8[4]\n%1 = variable : u8[4]\ncall 0 1 %1 %0\nreturn %1"

  defp buffer(bytes), do: elem({:ok, _} = NIF.from_binary(bytes, 1), 1)
  defp program(text), do: elem({:ok, _} = NIF.compile(text, "", 0), 1)

  defp waiting_run do
    tag = make_ref()
    {:started, run} = NIF.run(program(@waits), [buffer("abcd")], [0], tag)
    assert_receive {^tag, {:call, 0, [_argument]}}, 30_000
    {run, tag}
  end

  test "each argument of each NIF is checked" do
    {run, _tag} = waiting_run()
    {copy, x} = {program("mesh 1\n%0 = input : u8[4]\nreturn %0"), buffer("abcd")}
    {:ok, address} = NIF.address(x)

    junk = [
      -1,
      2 ** 64,
      1.5,
      :atom,
      {},
      %{},
      [1 | 2],
      [:atom],
      <<1::3>>,
      self(),
      &Function.identity/1
    ]

    refs = [make_ref(), :atomics.new(1, []), run, copy, x]

    calls = [
      from_binary: ["abcd", 1],
      blank: [4],
      write: [x, "abcd", [{0, 4}]],
      to_binary: [x],
      to_binary: [x, 2],
      quantize: [x, :f32, 1, 1, 0, 8],
      blocks: [x],
      checksum: ["abcd"],
      read_files: [[{__ENV__.file, 0, Runs.between([[{0, 4}]], [[{0, 4}]], 1)}], 4, nil],
      pin: [x],
      pin_devices: [[]],
      rearrange: ["abcd", :swap, [2]],
      rearrange_dirty: ["abcd", :swap, [2]],
      starts_on_byte?: ["abcd"],
      address: [x],
      from_address: [address, 4],
      share: [x],
      compile: [@waits, "", 0],
      describe: [copy],
      steps: [copy],
      run_bytes: [copy, [x]],
      run: [copy, [x], [0], make_ref()],
      run: [copy, [x], [0], make_ref(), [:timed]],
      answer: [run, [x]],
      cancel: [run],
      cancel_after: [run, 1],
      held_bytes: [x],
      deallocate: [x],
      watch: [2 ** 40],
      lease: [self(), 1],
      lease_held?: [NIF.lease(self(), 2)],
      end_lease: [NIF.lease(self(), 3)]
    ]

    with_arguments = for {name, arity} <- NIF.__info__(:functions), arity > 0, do: {name, arity}
    assert Enum.sort(for {name, args} <- calls, do: {name, length(args)}) == with_arguments

    for {name, args} <- calls, {good, position} <- Enum.with_index(args) do
      any_ref? =
        name in [:held_bytes, :deallocate, :lease_held?, :end_lease] or
          {name, position} == {:run, 3}

      for bad <- (junk -- [good]) ++ if(any_ref?, do: [], else: [[run], [x | x] | refs -- [good]]) do
        assert refused?(name, List.replace_at(args, position, bad)),
               "#{name} took #{inspect(bad)} as argument #{position}"
      end
    end

    NIF.cancel(run)
    assert {:ok, [same]} = NIF.run(copy, [x], [0], make_ref())
    assert NIF.to_binary(same) == {:ok, "abcd"}
  end

  defp refused?(name, args) do
    match?({:error, _reason}, apply(NIF, name, args))
  rescue
    ArgumentError -> true
  end

  test "well-typed arguments that are out of range are refused" do
    {copy, x} = {program("mesh 1\n%0 = input : u8[4]\nreturn %0"), buffer("abcd")}

    for {name, args} <- [
          from_binary: ["abcd", 0],
          from_address: [8, 4],
          from_address: [8, 2 ** 64 - 1],
          compile: [@waits, "", 99],
          run: [copy, List.duplicate(x, 100_000), [0], make_ref()],
          run: [copy, [x], Enum.to_list(0..300), make_ref()],
          run: [copy, [buffer("abc")], [0], make_ref()]
        ] do
      assert refused?(name, args)
    end
  end

  test "a call takes one answer, of the right sizes" do
    {run, tag} = waiting_run()
    assert NIF.answer(run, []) == {:error, "expected 1 results, got 0"}

    assert NIF.answer(run, [buffer("abc")]) ==
             {:error, "expected result 0 to have 4 bytes, got 3"}

    assert NIF.answer(run, [buffer("wxyz")]) == {:ok, :started}
    assert_receive {^tag, {:ok, [result]}}, 30_000
    assert NIF.answer(run, [buffer("late")]) == {:error, :cancelled}
    assert NIF.cancel(run) == :ok
    assert NIF.to_binary(result) == {:ok, "wxyz"}
  end

  test "the runtime keeps a run's deadline itself" do
    {{late, late_tag}, {prompt, prompt_tag}} = {waiting_run(), waiting_run()}
    NIF.cancel_after(prompt, 60_000)
    NIF.cancel_after(late, 5)
    assert_receive {^late_tag, :late}, 30_000
    NIF.answer(prompt, [buffer("wxyz")])
    assert_receive {^prompt_tag, {:ok, [_result]}}, 30_000
    refute_receive _more, 20
  end

  @tag :tmp_dir
  test "the limits of a cgroup and its ancestors are read, in both versions", %{tmp_dir: root} do
    write = &NxShard.MockFiles.write(root, &1, &2)

    assert Cgroup.memory_limits(root) == []
    write.("proc/self/cgroup", "0::/pods/app\n")
    write.("sys/fs/cgroup/pods/memory.max", "5000\n")
    write.("sys/fs/cgroup/pods/app/memory.max", "max\n")
    write.("sys/fs/cgroup/pods/other/memory.max", "1\n")
    assert Cgroup.memory_limits(root) == [5000]

    write.("proc/self/cgroup", "5:cpu:/pods\n4:memory:/docker/outside\n")
    write.("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n")
    assert Cgroup.memory_limits(root) == [7000]
  end
end
