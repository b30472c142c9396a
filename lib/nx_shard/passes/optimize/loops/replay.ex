defmodule NxShard.Passes.Optimize.Loops.Replay do
  @moduledoc false
  # Recognises the loop that Nx 1.0 makes for the gradient of a `while`. It has a count of the rounds
  # that are `left`, and of those `replayed`. While `replayed < left - 1` it steps the state. Then it
  # takes the gradients back through one round, and starts again from the first state.

  alias NxShard.IR.{Graph, Op, Regions, Uses}
  alias NxShard.Passes.Optimize.Loops.TripCount

  defstruct [:left, :rounds, :states, :gradients]

  @typedoc """
  All are by position in the loop's state. `states` and `gradients` give the next value of each that
  is needed. `rounds` is nil unless it is a constant.
  """
  @type t :: %__MODULE__{
          left: non_neg_integer(),
          rounds: integer() | nil,
          states: [{non_neg_integer(), Op.value()}],
          gradients: [{non_neg_integer(), Op.value()}]
        }

  @doc "By the loop's first result."
  @spec find([Op.t()], Graph.t(), TripCount.made_by()) :: %{Op.value() => t()}
  def find(loops, graph, made_by) do
    case for loop <- loops, roles = roles(loop, graph, made_by), do: {loop, roles} do
      [] ->
        %{}

      found ->
        context = %{
          graph: graph,
          made_by: made_by,
          captures: Regions.captures(graph),
          uses: Uses.count(graph)
        }

        for {loop, roles} <- found,
            replay = needed(loop, roles, context),
            into: %{},
            do: {hd(loop.results), replay}
    end
  end

  # For each slot, what it is and its next value.
  defp roles(%Op{regions: [%{results: [test]}, body]} = loop, graph, made_by) do
    applies = &applies(made_by[&1], &2)
    number = &TripCount.integer(&1, graph, made_by)
    slots = Enum.zip([body.params, loop.args, body.results])

    with [left, zero] <- applies.(test, :greater),
         {^left, _rounds, next_left} <- List.keyfind(slots, left, 0),
         [replays, ^left, fewer] <- applies.(next_left, :select),
         [^left, one] <- applies.(fewer, :subtract),
         [replayed, ^fewer] <- applies.(replays, :less),
         {^replayed, start, next_replayed} <- List.keyfind(slots, replayed, 0),
         [^replays, more, restart] <- applies.(next_replayed, :select),
         [step] <- List.delete(applies.(more, :add) || [], replayed),
         [0, 0, 0, 1, 1] <- Enum.map([zero, start, restart, one, step], number),
         roles =
           Enum.map(slots, fn
             {^left, _first, _next} -> {:left, nil}
             {^replayed, _first, _next} -> {:replayed, nil}
             slot -> role(slot, replays, made_by)
           end),
         true <- Enum.all?(roles) do
      roles
    else
      _other -> nil
    end
  end

  defp role({param, first, next}, replays, made_by) do
    with [^replays, stepped, otherwise] <- applies(made_by[unconverted(next, made_by)], :select) do
      restarts? =
        source(first, made_by) in Enum.map(
          [otherwise, unconverted(otherwise, made_by)],
          &source(&1, made_by)
        )

      case {unconverted(stepped, made_by) == param, restarts?} do
        {true, true} -> {:fixed, nil}
        {true, false} -> {:gradient, otherwise}
        {false, true} -> {:state, stepped}
        {false, false} -> nil
      end
    else
      _other -> nil
    end
  end

  # Each user has a broadcast of its own.
  defp source(value, made_by) do
    case made_by[value] do
      %Op{name: :view, args: [scalar], attrs: %{starts: []}} -> scalar
      %Op{name: :view, args: args, attrs: view} -> {args, view}
      _other -> value
    end
  end

  defp applies(%Op{name: :map, attrs: %{function: function}, args: args}, function), do: args
  defp applies(_op, _function), do: nil

  # Nx selects in the wider of two types, as it does for the gradient of an integer.
  defp unconverted(value, made_by), do: hd(applies(made_by[value], :convert) || [value])

  defp needed(%Op{regions: [_test, body]} = loop, roles, %{uses: uses} = context) do
    role_of = Map.new(Enum.zip(body.params, roles))
    inside = Graph.makers(body.ops)
    reach = &Graph.reach(&1, fn value -> sources(inside[value], role_of[value], context) end)

    wanted =
      for {result, param} <- Enum.zip(loop.results, body.params),
          Uses.of(uses, result) > 0,
          do: param

    reached = reach.(wanted)

    picked = fn kind ->
      for {param, slot} <- Enum.with_index(body.params),
          {^kind, next} <- [role_of[param]],
          param in reached,
          do: {slot, next}
    end

    within? = fn values, kinds ->
      Enum.all?(values, &(not is_map_key(role_of, &1) or elem(role_of[&1], 0) in kinds))
    end

    stepping = reach.(Enum.map(picked.(:state), &elem(&1, 1)))
    left = Enum.find_index(roles, &(&1 == {:left, nil}))

    if within?.(reached, [:fixed, :state, :gradient]) and
         within?.(stepping, [:fixed, :state]) do
      rounds = TripCount.integer(Enum.at(loop.args, left), context.graph, context.made_by)

      %__MODULE__{
        left: left,
        rounds: rounds,
        states: picked.(:state),
        gradients: picked.(:gradient)
      }
    end
  end

  # What a value depends on, in this round or the one before, by its op or its role.
  defp sources(%Op{args: args, results: [key | _]}, nil, context),
    do: Enum.concat(args, context.captures[key] || [])

  defp sources(nil, {_role, next}, _context), do: List.wrap(next)
  defp sources(nil, nil, _context), do: []
end
