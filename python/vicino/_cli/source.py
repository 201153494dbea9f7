"""Print a convolution as one self-contained CUDA file. Needs no GPU."""

import argparse

from vicino._cli.conv_problem import add_problem_arguments, conv_call, integers
from vicino._configs import ConvConfig
from vicino._conv import arch_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--arch", required=True, help="such as sm_75 or sm_90")
    parser.add_argument(
        "--config", metavar="M,N,K,STAGES,THREADS[,LOOP]", help="default: the planner's first"
    )


def read_config(text: str) -> ConvConfig:
    numbers, _, loop = text.rpartition(",")
    if loop.strip().isdecimal():
        numbers, loop = text, "auto"
    m, n, k, stages, threads = integers(numbers or text, "--config", "M,N,K,STAGES,THREADS")
    return ConvConfig(m, n, k, stages, threads, loop.strip())


def run(options: argparse.Namespace) -> None:
    config = None if options.config is None else read_config(options.config)
    print(conv_call(options, config=config).source(arch_number(options.arch)), end="")
