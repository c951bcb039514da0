_target_: models.codecs.pixels.PixelCodec
