# Needs Scholar: mix run examples/digits/scholar.exs

Code.require_file("data.ex", __DIR__)
for app <- [:scholar, :polaris, :nimble_options], do: Mix.ensure_application!(app)

alias Scholar.Cluster.KMeans
alias Scholar.Decomposition.PCA
alias Scholar.Linear.LogisticRegression

# From here on every defn runs on NxShard, on the mesh that its arguments are placed on.
Nx.Defn.default_options(compiler: NxShard)

place =
  &NxShard.shard(
    Digits.Data.tensors(&1),
    Nx.Defn.Mesh.new(data: 2),
    {%{0 => :data}, %{0 => :data}}
  )

{train, test} = Digits.Data.split()
{{images, labels}, {test_images, test_labels}} = {place.(train), place.(test)}
percent = &"#{Float.round(100 * Nx.to_number(&1), 1)}%"

pca = PCA.fit(images, num_components: 16)

IO.puts(
  "16 components explain #{percent.(Nx.sum(pca.explained_variance_ratio))} of the variance."
)

clusters = KMeans.fit(images, num_clusters: 10, key: Nx.Random.key(1))
members = Nx.equal(Nx.new_axis(clusters.labels, 1), Nx.iota({1, 10}))

counts =
  Nx.dot(Nx.as_type(members, :s32), [0], Nx.equal(Nx.new_axis(labels, 1), Nx.iota({1, 10})), [0])

purity = counts |> Nx.reduce_max(axes: [1]) |> Nx.sum() |> Nx.divide(length(train))
IO.puts("#{percent.(purity)} of the digits are the commonest digit of their cluster.")

classifier = LogisticRegression.fit(images, labels, num_classes: 10, alpha: 0.0001)
correct = Nx.equal(LogisticRegression.predict(classifier, test_images), test_labels)
IO.puts("Accuracy on the held-out digits: #{percent.(Nx.mean(correct))}")
