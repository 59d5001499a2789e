"""A Counterfoil gateway with no SDK. It needs `pip install pynacl jcs`.

    python gateway.py key KEY_FILE                  print the public key, making the key if need be
    python gateway.py post KEY_FILE URL TRUST_FILE  log a chain of calls as python-agent, and check each proof
    python gateway.py verify PUBLIC_KEY RECEIPTS    check the signatures and links of a JSON Lines file
"""

import base64, hashlib, json, os, sys, time, urllib.error, urllib.request

import jcs
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

CALLS = [
    ("book_flight", {"passenger": "José Conceição", "to": "東京"}, {"fare": 1234.5}),
    ("refund", {"amount": 0.1 + 0.2, "note": "désolé 😀"}, {"fee": 1e-7, "balance": 100.0}),
    ("send_email", {"subject": "Ваш заказ\u2028"}, {"quota": 1e21}),
]


def sha256(*parts):
    return hashlib.sha256(b"".join(parts)).digest()


def digest(value):
    return "sha256:" + sha256(jcs.canonicalize(value)).hex()


def encode(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


def require(condition, fault):
    if not condition:
        sys.exit(fault)


def load_key(path):
    if not os.path.exists(path):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(bytes(SigningKey.generate()))
    with open(path, "rb") as file:
        return SigningKey(file.read())


def sign_chain(key):
    previous = None
    for sequence, (tool, arguments, result) in enumerate(CALLS):
        receipt = {
            "type": "agent.tool_call.v1",
            "agent_id": "python-agent",
            "tool_name": tool,
            "tool_args_hash": digest(arguments),
            "result_hash": digest(result),
            "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "sequence": sequence,
            "previous_receipt_hash": previous,
            # Any other member is signed too. The log never forgets, so a real gateway puts no personal data here.
            "example": [arguments, result],
            "nonce": encode(os.urandom(12)),
        }
        signature = key.sign(jcs.canonicalize(receipt)).signature
        receipt["signature"] = {"alg": "EdDSA", "sig": encode(signature), "public_key": encode(bytes(key.verify_key))}
        previous = digest(receipt)
        yield receipt


def open_checkpoint(note, trust_file):
    """The size and root that the trust file's log signed (c2sp.org/tlog-checkpoint). Witnesses are not checked."""
    with open(trust_file, encoding="utf-8-sig") as file:
        name, key_id, key = next(line.split()[1] for line in file if line.split()[:1] == ["log"]).split("+", 2)
    text, lines = note.rsplit("\n\n", 1)
    signed = [base64.b64decode(line.split(" ")[2]) for line in lines.splitlines() if line.split(" ")[1] == name]
    signatures = [each[4:] for each in signed if each[:4].hex() == key_id]
    origin, size, root = text.split("\n")[:3]
    require(signatures and origin == name, "the trusted log did not sign the checkpoint")
    VerifyKey(base64.b64decode(key)[1:]).verify(f"{text}\n".encode(), signatures[0])
    return int(size), base64.b64decode(root)


def root_of(node, index, size, proof):
    """RFC 6962 section 2.1.1, read from the root down. None if the proof has the wrong length."""
    if size == 1 or not proof:
        return node if size == 1 and index == 0 and not proof else None
    left = 1 << (size - 1).bit_length() - 1
    if index < left:
        below = root_of(node, index, left, proof[:-1])
        return below and sha256(b"\x01", below, proof[-1])
    below = root_of(node, index - left, size - left, proof[:-1])
    return below and sha256(b"\x01", proof[-1], below)


def post(key_file, url, trust_file):
    chain = list(sign_chain(load_key(key_file)))
    try:
        reply = json.load(urllib.request.urlopen(f"{url}/v1/receipts", json.dumps(chain).encode(), timeout=30))
    except urllib.error.HTTPError as refusal:
        sys.exit(json.load(refusal)["error"]["message"])
    size, root = open_checkpoint(reply["checkpoint"], trust_file)
    require(len(reply["results"]) == len(chain), "the ledger did not answer every receipt")
    for receipt, result in zip(chain, reply["results"]):
        require("error" not in result, result.get("error", {}).get("message"))
        leaf = sha256(b"\x00", jcs.canonicalize(receipt))
        proof = [base64.b64decode(each) for each in result["proof"]]
        require(0 <= result["index"] < size and root_of(leaf, result["index"], size, proof) == root, "the proof is false")
        print("logged", result["index"], digest(receipt))


def verify(public_key, path):
    previous, count = None, 0
    with open(path, encoding="utf-8-sig") as file:
        for count, receipt in enumerate((json.loads(line) for line in file if line.strip()), 1):
            fields = {name: value for name, value in receipt.items() if name != "signature"}
            VerifyKey(decode(public_key)).verify(jcs.canonicalize(fields), decode(receipt["signature"]["sig"]))
            require(receipt["previous_receipt_hash"] == previous, f"receipt {count} does not follow the one before")
            previous = digest(receipt)
    require(count > 0, "the file holds no receipt")
    print("verified", count, "receipts")


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["key", key_file]:
                print(encode(bytes(load_key(key_file).verify_key)))
            case ["post", key_file, url, trust_file]:
                post(key_file, url, trust_file)
            case ["verify", public_key, path]:
                verify(public_key, path)
            case _:
                sys.exit(__doc__)
    except BadSignatureError:
        sys.exit("a signature is false")
