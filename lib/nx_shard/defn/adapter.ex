defmodule NxShard.Defn.Adapter do
  @moduledoc false
  # All that differs between the supported versions of Nx. It goes by the fields and nodes that it
  # meets, since Nx's main branch keeps the number of the last release.

  alias NxShard.Backend

  @typedoc "The function of a hook, or its name and default."
  @type callback :: {:fn, function()} | {:named, atom(), function() | nil}

  @typedoc "A hook shows containers to callbacks, and passes one on. Nil stands for no callback."
  @type step :: {:show, callback() | nil, term()} | {:pass, term()}

  @typep tensor :: Nx.Tensor.t() | Backend.tensor()

  @doc "Whether the node is a hook. Nx 0.12 has tokens, 0.13 has `:hook`, and 1.0 has `:io_call`."
  defguard is_hook(op) when op in [:token, :attach_token, :hook, :io_call]

  @doc "What a hook's node does, in the order that `Nx.Defn.Evaluator` does it."
  @spec hook_steps(atom(), [term()]) :: [step()]
  def hook_steps(:token, [%{hooks: newest_first}]) do
    shows = for hook <- newest_first, do: {:show, {:named, hook.name, hook.callback}, hook.expr}
    Enum.reverse(shows, [{:pass, Nx.Defn.Expr.tensor(0)}])
  end

  def hook_steps(:attach_token, [token, data]), do: [{:show, nil, token}, {:pass, data}]

  def hook_steps(:hook, [data, {:token_hook, shown, callback}, _template, _ref]),
    do: [{:pass, data}, {:show, callback, shown}]

  def hook_steps(_op, [data, callback, _template, _ref]),
    do: [{:pass, data}, {:show, callback, data}]

  @doc "Only Nx 1.0 can mark a tensor for donation."
  @spec donatable?(tensor()) :: boolean()
  def donatable?(tensor), do: match?(%{donatable?: true}, tensor)

  @spec undonated(tensor()) :: tensor()
  def undonated(%{donatable?: true} = tensor), do: %{tensor | donatable?: false}
  def undonated(tensor), do: tensor

  @doc "The tensor without its data, and so without a mark for donation."
  @spec template(tensor()) :: %Nx.Tensor{}
  def template(tensor), do: with_data(tensor, nil)

  @doc "The tensor with other data, and so without a mark for donation."
  @spec with_data(tensor(), Backend.t() | nil) :: %Nx.Tensor{}
  def with_data(%{donatable?: true} = tensor, data), do: %{tensor | data: data, donatable?: false}
  def with_data(tensor, data), do: %{tensor | data: data}

  @doc "The compiler that Nx is tracing a function for in this process, or nil."
  @spec compiler() :: module() | nil
  defdelegate compiler, to: Nx.Defn.Compiler, as: :current

  @doc "A function with the arity of `fun`, which gives `callback` its arguments as a list."
  @spec wrap(function(), ([term()] -> term())) :: function()
  def wrap(fun, callback), do: Nx.Defn.Compiler.fun(elem(Function.info(fun, :arity), 1), callback)

  @doc "The construct that Nx is tracing in this stack frame, if any."
  @spec tracing(Exception.stacktrace_entry()) :: :while | :cond | :grad | nil
  def tracing({Nx.Defn.Expr, name, _arity, _location})
      when name in [:defn_while, :while_vectorized, :while_range],
      do: :while

  def tracing({Nx.Defn.Expr, :defn_cond, _arity, _location}), do: :cond
  def tracing({Nx.Defn.Grad, :grad, _arity, _location}), do: :grad
  def tracing(_frame), do: nil

  @doc "Returns `x` if it has as many elements as Nx says that the `op` gives."
  @spec check_size!(x, tuple(), atom()) :: x
        when x: %{:shape => tuple(), optional(atom()) => term()}
  def check_size!(x, shape, op) do
    if Tuple.product(x.shape) != Tuple.product(shape) do
      raise ArgumentError,
            "Nx #{Application.spec(:nx, :vsn)} built an invalid #{op}: it should give the shape " <>
              "#{inspect(shape)}, but its operands give #{inspect(x.shape)}. Nx does so for some " <>
              "gradients of a vectorized cond. Use Nx.select/3 there, or devectorize the tensors"
    end

    x
  end

  @doc "Refuses a node that no supported version of Nx makes."
  @spec unknown_node!(atom(), [term()]) :: no_return()
  def unknown_node!(op, args) do
    raise ArgumentError,
          "NxShard does not know the expression node #{inspect(op)} with #{length(args)} " <>
            "argument(s), which Nx #{Application.spec(:nx, :vsn)} made. It supports the nodes of " <>
            "Nx 0.12, 0.13 and 1.0. Update NxShard, or run this function with Nx.Defn.Evaluator"
  end
end
