defmodule Bench.Ordinary.Images do
  @moduledoc "Filters and transforms of images, which have their channels last, as in NxImage."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec normalize_images(t) :: t
  defn normalize_images(images) do
    cropped = images[[.., 16..239, 16..239]] / 255
    scaled = (cropped - Nx.tensor([0.485, 0.456, 0.406])) / Nx.tensor([0.229, 0.224, 0.225])
    Nx.transpose(scaled, axes: [0, 3, 1, 2])
  end

  @spec grayscale(t) :: t
  defn grayscale(image) do
    Nx.dot(image, Nx.tensor([0.299, 0.587, 0.114]))
  end

  @spec alpha_blend(t, t) :: t
  defn alpha_blend(front, back) do
    alpha = Nx.as_type(front[[.., .., 3..3]], :u16)
    Nx.as_type(Nx.quotient(alpha * front[[.., .., 0..2]] + (255 - alpha) * back, 255), :u8)
  end

  @spec blur(t, t) :: t
  defn blur(images, taps) do
    images
    |> depthwise(Nx.broadcast(Nx.reshape(taps, {9, 1}), {3, 1, 9, 1}))
    |> depthwise(Nx.broadcast(taps, {3, 1, 1, 9}))
  end

  defnp depthwise(images, kernel) do
    Nx.conv(images, kernel,
      padding: :same,
      feature_group_size: 3,
      input_permutation: [0, 3, 1, 2],
      output_permutation: [0, 3, 1, 2]
    )
  end

  @spec sobel(t) :: t
  defn sobel(image) do
    across = Nx.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    kernel = Nx.new_axis(Nx.stack([across, Nx.transpose(across)]), 1)
    slopes = Nx.conv(Nx.reshape(image, {1, 1, 1080, 1920}), kernel, padding: :same)
    Nx.sqrt(slopes[0][0] ** 2 + slopes[0][1] ** 2)
  end

  @spec resize(t) :: t
  defn resize(image) do
    rows = image |> Nx.as_type(:f32) |> stretch(Nx.iota({500, 1, 1}), axis: 0)
    stretch(rows, Nx.iota({1, 700, 1}), axis: 1)
  end

  defnp stretch(image, pixels, options) do
    size = Nx.axis_size(image, options[:axis])
    at = pixels * ((size - 1) / (Nx.size(pixels) - 1))
    low = Nx.min(Nx.as_type(at, :s32), size - 2)
    near = Nx.take(image, Nx.flatten(low), axis: options[:axis])
    near + (at - low) * (Nx.take(image, Nx.flatten(low) + 1, axis: options[:axis]) - near)
  end

  @spec warp(t, t, t) :: t
  defn warp(image, rows, columns) do
    {height, width, _channels} = Nx.shape(image)
    y = Nx.clip(Nx.iota({height, 1}) + rows, 0, height - 1)
    x = Nx.clip(Nx.iota({1, width}) + columns, 0, width - 1)
    Nx.gather(image, Nx.stack([y, x], axis: 2))
  end

  @spec equalize(t) :: t
  defn equalize(image) do
    below = Nx.cumulative_sum(bincount(Nx.broadcast(0, {256}), Nx.flatten(image)))
    Nx.take(Nx.as_type(Nx.quotient(255 * below, Nx.size(image)), :u8), image)
  end

  @spec closing(t) :: t
  defn closing(image) do
    image |> Nx.window_max({5, 5}) |> Nx.window_min({5, 5})
  end

  @spec low_pass(t, t) :: t
  defn low_pass(image, mask) do
    Nx.real(Nx.ifft2(Nx.fft2(image) * mask))
  end

  @spec block_dct(t, t) :: t
  defn block_dct(image, basis) do
    blocks = image |> Nx.reshape({135, 8, 240, 8}) |> Nx.transpose(axes: [0, 2, 1, 3])
    blocks |> Nx.dot([2], basis, [1]) |> Nx.dot([2], basis, [1])
  end

  @spec box_overlaps(t, t) :: t
  defn box_overlaps(corners, sizes) do
    far = corners + sizes
    extents = Nx.min(Nx.new_axis(far, 1), far) - Nx.max(Nx.new_axis(corners, 1), corners)
    common = Nx.product(Nx.max(extents, 0), axes: [2])
    areas = Nx.product(sizes, axes: [1])
    Nx.reduce_max(Nx.triu(common / (Nx.new_axis(areas, 1) + areas - common), k: 1), axes: [0])
  end
end
