"""Stored results are found by key, so a change that moves one of these orphans users' history."""

import pytest

from registry import parse_command

PINNED = {
    "conv -n 2 -c 4 -H 9 -W 8 -k 6 -F 1": "d1ff224c41ee5fa8",
    "convbfp16 -_ 3 -m trans -c 4 -k 6 -g 2 -u 2 -Y 1 -b 1 -I NDHWC -F 4": "5993b0cc7389b4ec",
    "convint8 -Z 1 -U fp16 -F 1": "1b3cda33a42be60c",
    "gemmfp16 -m 7 -n 5 -k 33 -u 1 -A -0.5": "174fd22c1f0c91c2",
    "rocblas-bench -f gemm -r d -m 6 -n 5 -k 4 --lda 7 --ldb 9 --ldc 8": "c4f441c9e2379e31",
    "bnormfp16 -n 3 -c 4 -m 1 -F 1 -s 1 -r 1": "a9023ed6485017fe",
    "layernorm --input 3x5x24 -o 2 -m 1 -F 1": "de3aacb5404afc29",
    "addlayernorm --input 3x5x24 -o 1 -m 3": "a350f609d04cd53a",
    "t5layernorm --input 3x5x24 -F 2": "7bc54a2173d02e23",
    "groupnorm -n 2 -c 6 -g 3": "8e7a6c363d20bc87",
    "pool --input 2x3x9x8 -m avg -v 2 -F 1": "f16b984cc3c5eb62",
    "softmax -n 3 -a 2 -F 2": "891b67d5dbc46176",
    "activ -m 8 -A 0.25 -F 1": "6a1447b2a65a5275",
    "lrn -m cross -F 1": "cd524074451b62ae",
    "reduce -D 4,3,5 -R 0,2 -O 3 -I 1": "8976d95630beac27",
    "tensorop -o 2 -A 0.5": "8bacdb9e286878d1",
    """aten::mm "[[8,4],[4,2]]" "['float','float']" "[[4,1],[2,1]]" "['','']" """: "9f0e3f6c03763dbe",
}


@pytest.mark.parametrize(("command", "key"), PINNED.items())
def test_key_has_not_drifted(command, key):
    assert [case.key for case in parse_command(command)] == [key]
