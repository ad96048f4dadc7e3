# 480 passages of made-up sentences. They need no download, and say nothing of a real draft's luck.
generator: sentences
sha256: de1d24a252117706f2342bd2222f7a2f533919143e1bdcc2441b750d38b0e2c0
