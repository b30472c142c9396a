[
  inputs: ["{mix,.formatter}.exs", "{bench,examples,lib,scripts,test}/**/*.{ex,exs}"],
  # Nx's macros, listed here because import_deps works only when Nx comes from Hex.
  locals_without_parens: [defn: 2, defnp: 2, deftransform: :*, deftransformp: :*]
]
