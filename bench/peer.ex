defmodule Bench.Peer do
  @moduledoc "A Python process that serves commands. It sleeps between them and ends with its caller."

  @doc "`args` starts with the script. The allocator is `:tuned` for speed, or the `:default`."
  @spec start(Path.t(), [String.t()], :tuned | :default) :: port()
  def start(python, [script | args], allocator \\ :tuned) do
    args = ["-B", Path.join(__DIR__, script), "#{allocator}" | args]
    Port.open({:spawn_executable, python}, [:binary, :exit_status, line: 4096, args: args])
  end

  @doc "Sends a command and waits for its reply."
  @spec ask(port(), String.t()) :: String.t()
  def ask(peer, command) do
    Port.command(peer, [command, ?\n])

    receive do
      {^peer, {:data, {:eol, reply}}} -> reply
      {^peer, {:exit_status, status}} -> raise "a peer exited with #{status} on: #{command}"
    end
  end
end
