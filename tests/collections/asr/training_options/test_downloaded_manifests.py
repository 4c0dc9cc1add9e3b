# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

CONTENT = b'{"audio_filepath": "a.wav", "duration": 1, "text": "do"}\n' * 8


def serve(faults):
    """A loopback store, whose next answers are cut short or refused as `faults` lists. Returns its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = faults.pop() if faults else None
            start = int(self.headers.get('Range', 'bytes=0-')[6:].partition('-')[0])
            self.send_response(404 if fault == 'refused' else 206 if start else 200)
            self.send_header('Content-Length', str(0 if fault == 'refused' else len(CONTENT) - start))
            self.end_headers()
            if fault != 'refused' and self.command == 'GET':
                self.wfile.write(CONTENT[start : len(CONTENT) // 2 if fault else None])

        do_HEAD = do_GET

    server = HTTPServer(('127.0.0.1', 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f'http://127.0.0.1:{server.server_port}'


def download():
    from lhotse import serialization

    from nemo.collections.asr.data.audio_to_text import TarredAudioToCharDataset
    from nemo.collections.asr.parts.utils.manifest_utils import read_manifest
    from nemo.utils.data_utils import datastore_path_to_local_path

    faults = []
    address = serve(faults)
    os.environ.update(AIS_ENDPOINT=address, NEMO_DATA_STORE_CACHE_DIR='cache', no_proxy='127.0.0.1')
    serialization.get_default_io_backend.cache_clear()
    serialization.set_current_io_backend('default')
    url = 'ais://bucket/train.json'
    cached = Path(datastore_path_to_local_path(url))
    for fault in 'cut', 'refused':
        faults[:] = [fault] * 999
        with pytest.raises(Exception, match=r'train\.json'):
            read_manifest(url)
        assert not list(cached.parent.iterdir()), 'a failed download left a file'
    cached.touch()
    faults[:] = ['cut']
    assert len(read_manifest(url)) == 8
    faults[:] = ['refused'] * 999  # the cache serves the manifest, and a tar member is no object
    Path('audio.tar').touch()
    assert len(TarredAudioToCharDataset('audio.tar', url, labels=list('do'), sample_rate=8000)) == 8


def test_only_a_whole_download_is_cached():
    run_ranks(1, download)
