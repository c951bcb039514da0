_target_: models.codecs.yuv.YUVCodec
