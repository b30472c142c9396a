# `make bench` runs this: mix run bench/run.exs [--models] --python PATH [OPTION...] [LABEL...]
# README.md in this folder lists the options and the labels.

folder = Path.join(Mix.Project.build_path(), "bench-#{System.pid()}")

sources =
  Enum.flat_map(
    [".", "ordinary", "sweep", "models", "../examples/gpt2"],
    &Path.wildcard("#{__DIR__}/#{&1}/*.ex")
  )

File.mkdir_p!(folder)

try do
  # Compiled to files, so that the VM whose memory is measured need not compile them.
  {:ok, _modules, _warnings} =
    Kernel.ParallelCompiler.compile_to_path(sources, folder, return_diagnostics: true)

  Code.prepend_path(folder)

  agreed? =
    case System.argv() do
      ["--models" | argv] -> Bench.Models.main(argv, folder)
      argv -> Bench.main(argv, folder)
    end

  if not agreed?, do: exit({:shutdown, 1})
after
  File.rm_rf!(folder)
end
