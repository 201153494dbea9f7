"""Verify and time a channels-last convolution's configurations, and remember the fastest."""

import argparse
import sys

from vicino._cli.conv_problem import add_problem_arguments, conv_call
from vicino._device import choose_device
from vicino._tuning import tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--bias", action="store_true", help="tune the call that has a bias")
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")


def run(options: argparse.Namespace) -> None:
    device = choose_device(options.device)
    if device.ordinal is None:
        raise ValueError("--device must be a CUDA GPU; the CPU has nothing to tune")
    call = conv_call(options, bias=options.bias, ordinal=device.ordinal)
    best = tune(call.tune, sys.stdout, call.operations())
    print(f"On {device.name}, this convolution now uses {best}")
