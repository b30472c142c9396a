nx? = Mix.Project.config()[:nx_source] != :none

# Mix has pruned the code path, so this also looks where OTP applications are installed.
available? = fn app ->
  folders = [
    to_string(:code.lib_dir()) | String.split(System.get_env("ERL_LIBS", ""), ":", trim: true)
  ]

  Application.spec(app) != nil or
    Enum.any?(folders, &(Path.wildcard("#{&1}/#{app}{,-*}/ebin/#{app}.app") != []))
end

{present, missing} = Enum.split_with([:axon, :scholar, :bumblebee], &(nx? and available?.(&1)))
Enum.each(present, &Mix.ensure_application!/1)

missing = if NxShard.Runtime.OpenBLAS.found?(), do: missing, else: [:openblas | missing]
lacking = if nx?, do: apply(NxShard.NxFeatures, :lacking, []), else: []

ExUnit.after_suite(fn _results ->
  if nx? do
    if missing != [],
      do:
        IO.puts(
          "Tests that need these did not run, as they are not installed: #{Enum.join(missing, ", ")}"
        )
  else
    IO.puts("""

    The Nx tests (test/nx) did NOT run; only the core was tested.
    Reason: #{NxShard.MixProject.why_no_nx()}.\
    """)
  end
end)

# Tests read what new VMs print, and without a UTF-8 locale those would start with a warning.
System.put_env("ELIXIR_ERL_OPTIONS", "+fnu " <> System.get_env("ELIXIR_ERL_OPTIONS", ""))

# Optimising the tests' own code takes a dozen seconds, and gains nothing.
System.put_env("ERL_COMPILER_OPTIONS", "[no_ssa_opt, no_bool_opt, no_bsm_opt, no_postopt]")

ExUnit.start(exclude: [:soak | missing ++ lacking])
