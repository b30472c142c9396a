# Needs Axon and Polaris: mix run examples/digits/axon_cnn.exs

Code.require_file("data.ex", __DIR__)
for app <- [:axon, :polaris], do: Mix.ensure_application!(app)

mesh = Nx.Defn.Mesh.new(data: 2)
options = [compiler: NxShard, mesh: mesh]

# Axon.Loop hands one set of options to several functions, so the data carries the sharding.
batch = fn digits ->
  {images, labels} = Digits.Data.tensors(digits)

  batch =
    {Nx.reshape(images, {:auto, 8, 8, 1}), Nx.equal(Nx.new_axis(labels, 1), Nx.iota({1, 10}))}

  NxShard.shard(batch, mesh, fn _path, _template -> %{0 => :data} end)
end

{train, test} = Digits.Data.split()

model =
  Axon.input("image", shape: {nil, 8, 8, 1})
  |> Axon.conv(16, kernel_size: 3, padding: :same, activation: :relu)
  |> Axon.batch_norm()
  |> Axon.conv(32, kernel_size: 3, padding: :same, activation: :relu)
  |> Axon.max_pool(kernel_size: 2)
  |> Axon.flatten()
  |> Axon.dropout(rate: 0.2, seed: 1)
  |> Axon.dense(10, activation: :softmax)

trained =
  model
  |> Axon.Loop.trainer(:categorical_cross_entropy, Polaris.Optimizers.adam(learning_rate: 0.005),
    seed: 1
  )
  |> Axon.Loop.run(
    train |> Enum.chunk_every(64, 64, :discard) |> Enum.map(batch),
    Axon.ModelState.empty(),
    [epochs: 10] ++ options
  )

{images, labels} = batch.(test)
scores = Axon.predict(model, trained, images, options)
accuracy = Nx.to_number(Nx.mean(Nx.equal(Nx.argmax(scores, axis: 1), Nx.argmax(labels, axis: 1))))

IO.puts("\nPredictions are split as #{inspect(NxShard.sharding(scores).dims)}.")
IO.puts("Accuracy on the held-out digits: #{Float.round(100 * accuracy, 1)}%")
