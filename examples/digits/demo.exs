# What `make demo` runs.

if Mix.Project.config()[:nx_source] == :none do
  IO.puts("""
  Nx is missing: #{NxShard.MixProject.why_no_nx()}.
  So this trains the same classifier on the same mesh from programs that JAX exported.
  """)

  Code.eval_file("exported.exs", __DIR__)
else
  Code.eval_file("train.exs", __DIR__)
end
