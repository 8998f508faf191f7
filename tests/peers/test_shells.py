"""The man page and the completions, in the programs that use them."""

import subprocess

from support import text


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    assert not done.stderr
    return done.stdout


def test_the_man_page_renders_without_warnings():
    page = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=text("manual"))
    assert "weightmap ls ./model '*.layers.0.*'" in page and "--max-shard-size SIZE" in page


def test_fish_completes():
    script = text("completions", "fish") + "complete -C 'weightmap plan --kv'"
    assert output("fish", "-c", script).startswith("--kv-dtype\t")


def test_zsh_completes():
    stand_in = 'compadd() { print -l -- "$@" }; words=(weightmap plan -); CURRENT=3; PREFIX=-\n'
    assert "--kv-dtype" in output("zsh", "-c", stand_in + text("completions", "zsh")).split()
