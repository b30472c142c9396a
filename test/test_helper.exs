nx? = Mix.Project.config()[:nx_source] != :none

# Mix has pruned the code path, so this looks where OTP applications are installed.
installed? = fn app ->
  folders = [
    to_string(:code.lib_dir()) | String.split(System.get_env("ERL_LIBS", ""), ":", trim: true)
  ]

  Enum.any?(folders, &(Path.wildcard("#{&1}/#{app}{,-*}/ebin/#{app}.app") != []))
end

{present, missing} = Enum.split_with([:axon, :scholar], &(nx? and installed?.(&1)))
Enum.each(present, &Mix.ensure_application!/1)

ExUnit.after_suite(fn _results ->
  cond do
    not nx? ->
      IO.puts("""

      The Nx tests (test/nx) did NOT run; only the core was tested.
      Reason: #{NxShard.MixProject.why_no_nx()}.\
      """)

    missing != [] ->
      IO.puts(
        "\nThe tests of #{Enum.join(missing, " and ")} did not run: not installed as OTP applications."
      )

    true ->
      :ok
  end
end)

ExUnit.start(exclude: [:soak | missing])
