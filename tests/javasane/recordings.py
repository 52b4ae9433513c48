"""The runs that were recorded from JavaSANE 1.2: their domains, their settings, and the digests of their files."""

import hashlib
from pathlib import Path

XOR = """
def score(net):
    total = 0.0
    for k in range(4):
        net.input[:] = k & 1, k >> 1, 1
        net.activate()
        total += 1 - abs(((k & 1) ^ (k >> 1)) - net.sigout[0])
    return total
"""
COUNT = """
def score(net):
    total = 0
    for k in range(16):
        net.input = [(k >> b & 1) - 0.25 for b in range(4)]
        net.activate()
        total += net.winner == k.bit_count() % 3
    return total
"""
FEEDBACK = """
def evaluate_net(net):
    total = 0.0
    for k in range(4):
        net.input[:3] = k & 1, k >> 1, net.sigout[0]
        net.activate()
        net.input[3] = net.sigout[0]
        total += 1 - abs(((k & 1) ^ (k >> 1)) - net.sigout[0])
    return total
"""
LOGGED = """
from bluesane.javasane.config import format_float
def evaluate_net(net):
    fitness = score(net)
    with open("fitness.txt", "a", newline="") as log:
        print(format_float(fitness), file=log)
    return fitness
"""
COUNT_SETTINGS = (
    "NUM_INPUTS=4 NUM_OUTPUTS=3 POP_SIZE=120 NUM_HIDDEN=7 GENE_SIZE=10 NUM_BREED=24 ELITE=24 NUM_TRIALS=60 "
    "TOP_NETS=40 TOP_NETS_BREED=8 NUM_ATTEMPTS=2 MUT_RATE=5"
)
FEEDBACK_SETTINGS = "NUM_INPUTS=4 POP_SIZE=200 NUM_BREED=40 ELITE=40 NUM_HIDDEN=6"
SMALL_SETTINGS = "POP_SIZE=40 NUM_HIDDEN=4 NUM_BREED=8 ELITE=8 NUM_TRIALS=10 TOP_NETS=10 TOP_NETS_BREED=2"
# A prefix of each recorded file's SHA-256.
RECORDED = {
    "xor": {
        "000best.bin": "11c9baf9315525f6068fb5ac",
        "029best.bin": "91cfcfe970da232918b208fe",
        "pop": "27a610be4a51f1a9bcdd007d",
        "fitness.txt": "19968c481d0a350aad5e2a8f",
        "look": "807240e2f37c2ad6fde9ca72",
    },
    "count": {
        "000best.bin": "97968bde65f78b858126e214",
        "039best.bin": "87b305f1ef35265ede6fed9d",
        "pop": "36feaf8c75a0cf3a43b4e94e",
        "fitness.txt": "bb5c8c826e45c7f68d6ead35",
        "look": "cd0c83721fe630886c7130d6",
    },
    "feedback": {
        "029best.bin": "b1c3b6255d5b4cf8db78c274",
        "pop": "27a72bbd20dc30441368f1a4",
        "look": "23e4af5330f17608bf86f8f8",
    },
    "pole": {
        "000best.bin": "c51e9ea766b59cb1851491ec",
        "029best.bin": "c8aae7fca0b0f23c24cc0b54",
        "pop": "8ece08c4969e8f0f18e8abcd",
        "look": "1af78796b4de2f07f97dfe0b",
    },
}


def make_arguments(command_line, settings=""):
    return ["javasane", *command_line.split(), *(f"--set={setting}" for setting in settings.split())]


def compute_digest(data):
    return hashlib.sha256(data).hexdigest()[:24]


def compute_file_digests(names):
    return {name: compute_digest(Path(name).read_bytes()) for name in names}
