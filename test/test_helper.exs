if Mix.Project.config()[:nx_source] == :none do
  ExUnit.after_suite(fn _results ->
    IO.puts("""

    The Nx tests (test/nx) did NOT run; only the core was tested.
    Reason: #{NxShard.MixProject.why_no_nx()}.\
    """)
  end)
end

ExUnit.start()
