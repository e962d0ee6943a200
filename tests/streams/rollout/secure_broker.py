"""A real broker with TLS, SASL and Kafka's authorizer. Its keys are made on the spot."""

import argparse
import secrets
import shlex
import subprocess

from confluent_kafka import admin

from streams.broker import LocalBroker, free_port

PATIENCE_S = 120
SCRAM = [admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512]
_LOGIN = "org.apache.kafka.common.security"


def make_certificate(folder, name, *options):
    """NAME.crt and NAME.key; self-signed unless the options name an authority."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.crt", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


class SecureBroker(LocalBroker):
    """`address` is a plain listener whose user may do anything, for setting up and looking."""

    def __init__(self, folder, users):
        self.folder = folder
        self.passwords = {user: secrets.token_hex(12) for user in users}
        protocols = ("SSL", "SASL_SSL", "SASL_PLAINTEXT")
        self.addresses = {protocol: f"127.0.0.1:{free_port()}" for protocol in protocols}
        make_certificate(folder, "ca", "-addext", "keyUsage=keyCertSign")
        make_certificate(folder, "stranger")
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        make_certificate(folder, "broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        make_certificate(folder, "ad-server", *signed)
        store = (folder / "broker.key").read_text() + (folder / "broker.crt").read_text()
        (folder / "broker.pem").write_text(store)
        super().__init__(folder / "kafka", properties=self._secured())

    def _secured(self):
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        known = " ".join(f'user_{user}="{password}"' for user, password in self.passwords.items())
        plain = f"{_LOGIN}.plain.PlainLoginModule required {known};"
        scram = f"{_LOGIN}.scram.ScramLoginModule required;"
        return {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.folder / "broker.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.folder / "ca.crt"),
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def add_scram_users(self):
        client = admin.AdminClient({"bootstrap.servers": self.address})
        for mechanism in SCRAM:
            how = admin.ScramCredentialInfo(mechanism, 4096)
            users = [
                admin.UserScramCredentialUpsertion(user, how, password.encode())
                for user, password in self.passwords.items()
            ]
            _finish(client.alter_user_scram_credentials(users))

    def run_script(self, script):
        """Does what Kafka's own tools would with the lines of `disa topics` and `disa acls`."""
        topics, bindings = [], []
        for line in script.splitlines():
            tool, *words = shlex.split(line)
            options = _TOOL_OPTIONS.parse_known_args(words)[0]
            if tool == "kafka-topics.sh":
                topics.append(_new_topic(options))
            else:
                bindings += _bindings(options)
        client = admin.AdminClient({"bootstrap.servers": self.address})
        _finish(client.create_acls(bindings) if bindings else {})
        _finish(client.create_topics(topics) if topics else {})


_TOOL_OPTIONS = argparse.ArgumentParser(allow_abbrev=False)
for _name in ("topic", "group", "transactional-id", "config"):
    _TOOL_OPTIONS.add_argument(f"--{_name}", action="append", default=[])
for _name in ("partitions", "replication-factor", "allow-principal", "operation"):
    _TOOL_OPTIONS.add_argument(f"--{_name}")
_TOOL_OPTIONS.add_argument("--resource-pattern-type")


def _new_topic(options):
    configuration = dict(pair.split("=") for pair in options.config)
    sizes = int(options.partitions), int(options.replication_factor)
    return admin.NewTopic(*options.topic, *sizes, config=configuration)


def _bindings(options):
    operation = options.operation.replace("Configs", "_configs")
    rule = options.resource_pattern_type, options.allow_principal, "*", operation, "allow"
    return [
        admin.AclBinding(resource, name, *rule)
        for resource in ("topic", "group", "transactional_id")
        for name in getattr(options, resource)
    ]


def _finish(futures):
    for future in futures.values():
        future.result(PATIENCE_S)
