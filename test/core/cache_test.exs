defmodule NxShard.CacheTest do
  use ExUnit.Case

  alias NxShard.Runtime.Cache

  test "builds once, and matches keys strictly" do
    ref = make_ref()
    assert Cache.fetch({ref, 1}, fn -> :integer end) == :integer
    assert Cache.fetch({ref, 1.0}, fn -> :float end) == :float
    assert Cache.fetch({ref, 1}, fn -> :again end) == :integer
  end

  test "a process holds on to a few light entries, and to no heavy one" do
    ref = make_ref()
    fetch_twice = fn key, value -> for _ <- 1..2, do: Cache.fetch({ref, key}, fn -> value end) end
    held = fn -> for {{^ref, key}, _entry} <- Process.get(Cache), do: key end

    for key <- Enum.to_list(1..20) ++ [20.0], do: assert(fetch_twice.(key, key) === [key, key])
    fetch_twice.(:heavy, :binary.copy(<<0>>, 100_000))
    assert held.() === [20.0, 20, 19, 18, 17, 16]
  end

  test "a process recalls a few values that it made of light entries" do
    ref = make_ref()

    held = fn value ->
      Enum.at(for(_ <- 1..2, do: Cache.fetch({ref, value}, fn -> value end)), 1)
    end

    {light, heavy} = {held.(:light), held.(:binary.copy(<<0>>, 100_000))}

    for key <- 1..9, do: assert(Cache.derive(key, -key, [light]) == -key)
    assert Cache.derive(:both, :value, [light, heavy]) == :value
    assert Enum.map([1, 2, 2.0, 9, :both], &Cache.recall/1) == [nil, -2, nil, -9, nil]
  end

  test "a waiter takes over from a builder that raises or is killed" do
    test = self()

    for ending <- [&send(&1, :raise), &Process.exit(&1, :kill)] do
      key = make_ref()
      build = fn -> send(test, :building) && receive(do: (:raise -> throw(:failed))) end
      builder = spawn(fn -> catch_throw(Cache.fetch(key, build)) && Process.sleep(5000) end)
      assert_receive :building, 5000

      waiter = Task.async(fn -> Cache.fetch(key, fn -> :second end) end)
      assert Task.yield(waiter, 20) == nil
      ending.(builder)
      assert Task.await(waiter, 2000) == :second
      Process.exit(builder, :kill)
    end
  end

  test "a builder may fetch its own key" do
    key = make_ref()
    assert Cache.fetch(key, fn -> Cache.fetch(key, fn -> 1 end) + 1 end) == 2
  end

  test "stays within its bound, and keeps what is in use" do
    Application.put_env(:nx_shard, :cache_size, 16)
    on_exit(fn -> Application.delete_env(:nx_shard, :cache_size) end)
    [hot, cold] = for _ <- 1..2, do: make_ref()
    for key <- [hot, cold], do: Cache.fetch(key, fn -> :first end)

    for _ <- 1..100 do
      Cache.fetch(make_ref(), fn -> :filler end)
      assert Cache.size() <= 16
      assert Cache.fetch(hot, fn -> :rebuilt end) == :first
    end

    assert Cache.fetch(cold, fn -> :rebuilt end) == :rebuilt
  end
end
