apiVersion: v2
name: shop
description: An ordinary chart that knows nothing of Escadre.
version: 1.0.0
