# `make bench` runs this: mix run bench/run.exs --python PATH [OPTION...] [LABEL...]
# README.md in this folder lists the options and the labels.

folder = Path.join(Mix.Project.build_path(), "bench-#{System.pid()}")
sources = Enum.flat_map([".", "../examples/gpt2"], &Path.wildcard("#{__DIR__}/#{&1}/*.ex"))
File.mkdir_p!(folder)

try do
  # Compiled to files, so that the VM whose memory is measured need not compile them.
  {:ok, _modules, _warnings} =
    Kernel.ParallelCompiler.compile_to_path(sources, folder, return_diagnostics: true)

  Code.prepend_path(folder)
  if not Bench.main(System.argv(), folder), do: exit({:shutdown, 1})
after
  File.rm_rf!(folder)
end
