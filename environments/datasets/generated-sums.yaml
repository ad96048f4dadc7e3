# 400 additions in words. They need no download, and are too easy to tell real models apart.
name: generated-sums
generator: sums
sha256: d0e95c02a187c2af8172b58300cdafb4a870e16777898e7b4dc474a09a0024db
