"""A gs:// bucket that is really a folder, so that no test reaches for a network."""

import os

import fsspec
from fsspec.implementations.local import LocalFileSystem


def install(root):

    class FolderBucket(LocalFileSystem):
        protocol = "gs"

        def __init__(self, **options):
            super().__init__(auto_mkdir=True, **options)

        @classmethod
        def _strip_protocol(cls, path):
            path = os.fspath(path)
            return super()._strip_protocol(
                f"{root}/{path[5:]}" if path.startswith("gs://") else path
            )

        def mv(self, *paths, **options):
            raise NotImplementedError("A bucket cannot rename.")

    fsspec.register_implementation("gs", FolderBucket, clobber=True)
