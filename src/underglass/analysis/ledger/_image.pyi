from underglass.runtime.image import Image

IMAGE: Image
