defmodule NxShard.OpenBLASTest do
  # The search for OpenBLAS, among mock libraries that only describe themselves.
  use ExUnit.Case, async: true

  @moduletag :tmp_dir
  if :os.type() != {:unix, :linux}, do: @moduletag(skip: "the mocks have Linux's names")

  @blas ~w(ssyrk_ dsyrk_ cherk_ zherk_ cblas_cgemv cblas_zgemv) ++
          Enum.flat_map(~w(s d c z), &~w(cblas_#{&1}gemm #{&1}gemm_ #{&1}trmm_ #{&1}trsm_))
  @lapack for {types, names} <- [
                {~w(s d c z), ~w(potrf getrf getrs geqrf gesdd gesvd geev geqp3 gtsv)},
                {~w(s d c z), ~w(larft laswp gebal gebak hseqr laqr3 trevc)},
                {~w(s d), ~w(syevd syev)},
                {~w(c z), ~w(heevd heev)}
              ],
              type <- types,
              name <- names,
              do: "#{type}#{name}_"

  defp mock(folder, file, config, parallel, functions \\ @blas ++ @lapack) do
    source = Path.join(folder, "mock.c")

    File.write!(source, """
    char *openblas_get_config(void) { return "#{config}"; }
    char *openblas_get_corename(void) { return "mock"; }
    int openblas_get_parallel(void) { return #{parallel}; }
    void openblas_set_num_threads(int count) {}
    #{Enum.map(functions, &"void #{&1}(void) {}\n")}
    """)

    library = Path.join(folder, file)
    {_output, 0} = System.cmd("cc", ["-shared", "-fPIC", source, "-o", library])
    library
  end

  defp find(folder, chosen \\ nil) do
    env = [
      {"LD_LIBRARY_PATH", folder},
      {"NX_SHARD_CACHE", folder},
      {"CONDA_PREFIX", nil},
      {"NX_SHARD_OPENBLAS", chosen}
    ]

    {output, status} = System.cmd("sh", ~w(scripts/toolchain.sh find-blas), env: env)
    {if(status == 0, do: :ok, else: :error), String.trim(output)}
  end

  test "a threaded build comes before a serial one, as on Fedora", %{tmp_dir: folder} do
    serial = mock(folder, "libopenblas.so.0", "serial", 0)
    mock(folder, "libopenblasp.so.0", "threaded", 1)
    assert find(folder) == {:ok, "threaded"}
    assert find(folder, serial) == {:ok, "serial"}
  end

  test "a build without LAPACK, or with 64-bit integers, is refused with the reason", %{
    tmp_dir: folder
  } do
    bare = mock(folder, "libopenblas.so.0", "bare", 1, @blas)
    wide = mock(folder, "libopenblasp.so.0", "OpenBLAS USE64BITINT DYNAMIC_ARCH", 1)
    mock(folder, "libopenblaso.so.0", "fit", 2)

    assert find(folder) == {:ok, "fit"}
    assert {:error, reason} = find(folder, bare)
    assert reason =~ "libopenblas.so.0 is not OpenBLAS with LAPACK, as it lacks spotrf_"
    assert {:error, reason} = find(folder, wide)
    assert reason =~ "libopenblasp.so.0 has 64-bit integers"
  end

  test "one in the cache is found, whatever its folder is called", %{tmp_dir: folder} do
    cache = Path.join(folder, ~S(a "b" \c $d))
    File.mkdir_p!("#{cache}/toolchain/lib")
    mock("#{cache}/toolchain/lib", "libopenblas.so.0", "cached", 1)

    # These hide any that the system has.
    for name <-
          ~w(libopenblas.so.0 libopenblasp.so.0 libopenblaso.so.0 libopenblas.so.3 libopenblas.so),
        do: mock(cache, name, "bare", 1, [])

    assert find(cache) == {:ok, "cached"}
  end

  test "none, or a file that is missing, gives none", %{tmp_dir: folder} do
    assert find(folder, "none") == {:error, ""}
    assert {:error, reason} = find(folder, "/no/such/library.so")
    assert reason =~ "/no/such/library.so"
  end
end
