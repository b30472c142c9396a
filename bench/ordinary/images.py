"""The peers' side of images.ex."""

import numpy as np

from .program import f, integers, jnp, lax, normal, pixels, program, shared, torch, uniform

ACROSS = np.float32([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
SOBEL = np.stack([ACROSS, ACROSS.T])[:, None]


@shared(pixels(16, 256, 256, 3))
def normalize_images(xp, images):
    cropped = xp.moveaxis(images[:, 16:240, 16:240], 3, 1)
    cropped = cropped if xp is jnp else cropped.contiguous()
    mean, deviation = xp.asarray([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    return (cropped / 255 - mean) / deviation


@shared(pixels(1080, 1920, 3))
def grayscale(xp, image):
    return xp.asarray(image, dtype=xp.float32) @ xp.asarray([0.299, 0.587, 0.114])


@shared(pixels(720, 1280, 4), pixels(720, 1280, 3))
def alpha_blend(xp, front, back):
    # PyTorch has no arithmetic on uint16.
    alpha = xp.asarray(front[:, :, 3:], dtype=jnp.uint16 if xp is jnp else torch.int32)
    return xp.asarray((alpha * front[:, :, :3] + (255 - alpha) * back) // 255, dtype=xp.uint8)


@program(uniform(1, 720, 1280, 3), uniform(9))
def blur(images, taps):
    for shape in (9, 1), (1, 9):
        kernel = jnp.broadcast_to(taps.reshape(shape), (3, 1, *shape))
        layout = ("NHWC", "OIHW", "NHWC")
        images = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, layout, 3)
    return images


@blur.in_torch
def _(images, taps):
    x = f.conv2d(
        images.permute(0, 3, 1, 2), taps[:, None].repeat(3, 1, 1, 1), None, 1, (4, 0), 1, 3
    )
    return f.conv2d(x, taps.repeat(3, 1, 1, 1), None, 1, (0, 4), 1, 3).permute(0, 2, 3, 1)


@program(uniform(1080, 1920))
def sobel(image):
    slopes = lax.conv(image[None, None], SOBEL, (1, 1), "SAME")[0]
    return jnp.sqrt(slopes[0] ** 2 + slopes[1] ** 2)


@sobel.in_torch
def _(image):
    return torch.hypot(*f.conv2d(image[None, None], torch.from_numpy(SOBEL), padding=1)[0])


# A position near 1,000 is rounded by 1e-4 of a pixel.
@program(pixels(768, 1024, 3), tolerance=1e-3)
def resize(image):
    def stretch(image, count, axis):
        size = image.shape[axis]
        at = jnp.arange(count) * ((size - 1) / (count - 1))
        low = jnp.minimum(at.astype(jnp.int32), size - 2)
        near, far = image.take(low, axis, mode="clip"), image.take(low + 1, axis, mode="clip")
        return near + jnp.expand_dims(at - low, (1 - axis, 2)) * (far - near)

    return stretch(stretch(image.astype(jnp.float32), 500, 0), 700, 1)


@resize.in_torch
def _(image):
    planes = image.permute(2, 0, 1)[None].float()
    return f.interpolate(planes, (500, 700), mode="bilinear", align_corners=True)[0].permute(
        1, 2, 0
    )


@shared(pixels(720, 1280, 3), *[integers(720, 1280, low=-5, high=6)] * 2)
def warp(xp, image, rows, columns):
    y = (xp.arange(720)[:, None] + rows).clip(0, 719)
    return image[y, (xp.arange(1280) + columns).clip(0, 1279)]


@program(pixels(1080, 1920))
def equalize(image):
    below = jnp.bincount(image.ravel(), length=256).cumsum()
    return (255 * below // image.size).astype(jnp.uint8)[image]


@equalize.in_torch
def _(image):
    below = torch.bincount(image.ravel(), minlength=256).cumsum(0)
    return (255 * below // image.numel()).byte().take(image.long())


@program(pixels(1080, 1920))
def closing(image):
    grown = lax.reduce_window(image, np.uint8(0), lax.max, (5, 5), (1, 1), "VALID")
    return lax.reduce_window(grown, np.uint8(255), lax.min, (5, 5), (1, 1), "VALID")


@closing.in_torch
def _(image):
    return 255 - f.max_pool2d(255 - f.max_pool2d(image[None], 5, 1), 5, 1)[0]


@shared(uniform(480, 640), uniform(480, 640))
def low_pass(xp, image, mask):
    return xp.fft.ifft2(xp.fft.fft2(image) * mask).real


@shared(uniform(1080, 1920), normal(8, 8))
def block_dct(xp, image, basis):
    return xp.einsum("ui,aibj,vj->abuv", basis, image.reshape(135, 8, 240, 8), basis)


@shared(uniform(1500, 2, high=600), uniform(1500, 2, low=10, high=100))
def box_overlaps(xp, corners, sizes):
    far = corners + sizes
    extents = (xp.minimum(far[:, None], far) - xp.maximum(corners[:, None], corners)).clip(0)
    common, areas = extents[:, :, 0] * extents[:, :, 1], sizes.prod(1)
    return xp.amax(xp.triu(common / (areas[:, None] + areas - common), 1), 0)
