# Checks that dependencies run one way: each layer may use only itself and those listed before it.

defmodule Layers do
  @moduledoc false

  @c ~w(base kernels program schedule ops jit compile runtime nif)

  # A layer has a folder, a file of the same name, or both. The public modules at the top of
  # lib/nx_shard belong to none, since their structs and exceptions are used throughout.
  # A file is in the first layer that has it.
  @elixir ~w(npy/ sharding/
             ir/type ir/functions ir/view ir/expr ir/graph ir/scope ir/linearize ir/rebuild
             ir/regions ir/effects ir/build ir/per_device ir/rule ir/op_def ir/ops ir/op_table ir
             runtime/errors runtime/cgroup runtime/nif runtime/cores passes/optimize passes/manual passes/sharding passes/pipeline passes/compiler passes/place passes/effects
             runtime/open_blas runtime
             cluster/topology cluster/run cluster/compile cluster plan/ dispatch checkpoint/
             mlir/source mlir/text/scanner mlir/types mlir/text/dense mlir/op mlir/import
             mlir/refine mlir/text mlir/bytecode mlir/flat_buffer mlir/py_tree mlir/export
             mlir/program mlir/compiler
             defn/adapter defn backend/)

  @type edge :: {from :: Path.t(), to :: Path.t()}

  @spec faults() :: [String.t()]
  def faults do
    faults(includes(), "c_src", @c) ++
      circles(includes()) ++ faults(calls(), "lib/nx_shard", @elixir)
  end

  # Within a layer too, C files may not need each other. A source counts as its header.
  defp circles(edges) do
    graph = :digraph.new()

    for {from, to} <- edges, Path.rootname(from) != Path.rootname(to) do
      [from, to] = for file <- [from, to], do: :digraph.add_vertex(graph, Path.rootname(file))
      :digraph.add_edge(graph, from, to)
    end

    for files <- :digraph_utils.cyclic_strong_components(graph),
        do: "#{Enum.join(files, ", ")} use each other"
  end

  defp faults(edges, root, layers) do
    level = &Enum.find_index(layers, fn layer -> within?(&1, Path.join(root, layer), layer) end)
    folders = Enum.filter(Path.wildcard("#{root}/*"), &File.dir?/1)

    unlisted =
      for folder <-
            folders -- ~w(lib/nx_shard/op_sharding lib/nx_shard/visualization),
          file <- Path.wildcard("#{folder}/**/*.{c,h,ex}"),
          level.(file) == nil,
          do: "#{file} is in no layer"

    upward =
      for {from, to} <- edges,
          level.(from) && level.(to) && level.(to) > level.(from),
          do: "#{from} uses #{to}, which is in a later layer"

    unlisted ++ upward
  end

  defp within?(file, path, layer) do
    String.starts_with?(file, path <> "/") or
      (Path.rootname(file) == path and not String.ends_with?(layer, "/"))
  end

  @spec includes() :: [edge()]
  defp includes do
    for file <- Path.wildcard("c_src/**/*.{c,h}"),
        [_line, header] <- Regex.scan(~r/^#include "(.*)"/m, File.read!(file)),
        do: {file, "c_src/#{header}"}
  end

  @spec calls() :: [edge()]
  defp calls do
    Application.load(:nx_shard)
    source = &Path.relative_to_cwd(to_string(&1.module_info(:compile)[:source]))
    sources = Map.new(Application.spec(:nx_shard, :modules), &{&1, source.(&1)})

    for {module, file} <- sources,
        {:ok, {_module, [imports: imports]}} = :beam_lib.chunks(:code.which(module), [:imports]),
        {callee, _function, _arity} when is_map_key(sources, callee) <- imports,
        uniq: true,
        do: {file, sources[callee]}
  end
end

with [_ | _] = faults <- Layers.faults(), do: Mix.raise(Enum.join(faults, "\n"))
