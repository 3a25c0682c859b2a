"""An S3-compatible server on loopback."""

import contextlib

from moto.server import ThreadedMotoServer

from farm.store.location import open_location


@contextlib.contextmanager
def local_s3():
    """Gives a function from a path to its URI."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = f"?endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}&scheme=http&region=us-east-1"
    location = open_location(f"s3://user:hunter2@farm{options}&allow_bucket_creation=true")
    location.filesystem.create_dir(location.path)
    yield lambda path, name="farm": f"s3://user:hunter2@{name}/{path}{options}"
    server.stop()
