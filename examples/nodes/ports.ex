defmodule Loopback.Ports do
  @moduledoc "Stands in for epmd, so that no daemon is left behind: a node's name ends in its port."

  @spec start_link() :: :ignore
  def start_link, do: :ignore

  @spec register_node(term(), term(), term()) :: {:ok, pos_integer()}
  def register_node(_name, _port, _family), do: {:ok, :rand.uniform(0xFFFFFFF) + 3}

  @spec listen_port_please(charlist() | atom(), term()) :: {:ok, :inet.port_number()}
  def listen_port_please(name, _host), do: {:ok, port(name)}

  @spec address_please(charlist() | atom(), term(), term()) ::
          {:ok, :inet.ip_address(), :inet.port_number(), 6}
  def address_please(name, _host, _family), do: {:ok, {127, 0, 0, 1}, port(name), 6}

  # Only Erlang's own modules are sure to be there this early.
  defp port(name) when is_atom(name), do: port(:erlang.atom_to_list(name))
  defp port(name), do: :erlang.list_to_integer(:lists.last(:string.lexemes(name, ~c"-")))
end
