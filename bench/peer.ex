defmodule Bench.Peer do
  @moduledoc "A `peers.py` process. It sleeps between commands and ends with its caller."

  @script Path.join(__DIR__, "peers.py")

  @spec start(Path.t(), [String.t()]) :: port()
  def start(python, args) do
    options = [:binary, :exit_status, line: 4096, args: [@script | args]]
    Port.open({:spawn_executable, python}, options)
  end

  @doc "Sends a command and waits for its reply."
  @spec ask(port(), String.t()) :: String.t()
  def ask(peer, command) do
    Port.command(peer, [command, ?\n])

    receive do
      {^peer, {:data, {:eol, reply}}} -> reply
      {^peer, {:exit_status, status}} -> raise "peers.py exited with #{status} on: #{command}"
    end
  end
end
