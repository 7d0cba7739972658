"""`edge-convert`: convert a user's own model to a bundle."""

from pathlib import Path

import msgspec

from vedette_converters.adopter import Adopter, UserModelSpec
from vedette_converters.package import Draft, write_bundle
from vedette_converters.quantization.convert import convert_model_file
from vedette_converters.quantization.worker import read_model_shapes
from vedette_converters.request import add_bundle_arguments, add_data_arguments, read_request
from vedette_hw.errors import InputError
from vedette_hw.util.cli import Parser, parse_comma_list, run_command
from vedette_hw.util.plugins import list_plugins, load_plugin


def _build_parser() -> Parser:
    parser = Parser(
        prog="edge-convert",
        description="Make an int8 bundle of your own model. The recordings go through the box's "
        "stages: one part sets the int8 ranges, and the rest shows what int8 costs.",
    )
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help=".keras, .h5, .tflite or SavedModel directory"
    )
    add_data_arguments(parser)
    parser.add_argument("--app", required=True, choices=list_plugins("adopter"))
    parser.add_argument(
        "--labels",
        type=parse_comma_list,
        default=(),
        metavar="A,B,...",
        help="a classifier's classes, in the order of its outputs",
    )
    add_bundle_arguments(parser)
    parser.add_version()
    return parser


def _run_conversion() -> None:
    arguments = _build_parser().parse_args()
    request = read_request(arguments)
    if arguments.out.resolve() == arguments.model.resolve():
        raise InputError(f"--out would overwrite the model {arguments.out}: use another name.")
    import_model: Adopter = load_plugin("adopter", arguments.app)
    model = UserModelSpec(*read_model_shapes(arguments.model), arguments.labels)
    imported = import_model(model, request)
    quantized = convert_model_file(arguments.model, imported.dataset, request.tolerance)
    manifest = msgspec.structs.replace(imported.manifest, scores=quantized.to_scores())
    draft = Draft(manifest, {imported.model_name: quantized.flatbuffer}, imported.excerpts)
    name = arguments.name or arguments.out.stem
    write_bundle(draft, arguments.out, name, arguments.model_version)


def main() -> int:
    return run_command("edge-convert", _run_conversion)
