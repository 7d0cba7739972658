"""Parse the gas and unit in a column name, and convert between concentration units."""

import re
from typing import Literal

Unit = Literal["ppm", "ppb", "mg/m3", "ug/m3"]

MOLAR_VOLUME_L = 24.45  # at 25 °C and 1 atm
FORMALDEHYDE_G_MOL = 30.03
_MOLAR_MASSES_G_MOL = {
    **dict.fromkeys(("formaldehyde", "hcho", "ch2o", "甲醛"), FORMALDEHYDE_G_MOL),
    **dict.fromkeys(("ammonia", "nh3"), 17.03),
    "co": 28.01,
    "ethylene": 28.05,
    "ethanol": 46.07,
    "no2": 46.01,
    "benzene": 78.11,
    "toluene": 92.14,
}
_SPELLINGS: dict[str, Unit] = {
    "ppm": "ppm",
    "ppb": "ppb",
    **dict.fromkeys(("mg m3", "mgm3"), "mg/m3"),
    **dict.fromkeys(("ug m3", "ugm3", "μg m3"), "ug/m3"),
}
_UNIT_FACTORS = {"ppm": 1.0, "ppb": 1e-3, "mg/m3": 1.0, "ug/m3": 1e-3}
_BY_VOLUME = ("ppm", "ppb")


def split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold().replace("³", "3"))


def parse_unit(name: str) -> Unit | None:
    spaced = f" {' '.join(split_words(name))} "
    return next((unit for spelling, unit in _SPELLINGS.items() if f" {spelling} " in spaced), None)


def parse_gas_name(name: str) -> list[str | float]:
    """Return the words of `name` without its unit. Synonyms of a gas give its molar mass."""
    spaced = f" {' '.join(split_words(name))} "
    for spelling in _SPELLINGS:
        spaced = spaced.replace(f" {spelling} ", " ")
    return [_MOLAR_MASSES_G_MOL.get(word, word) for word in spaced.split()]


def get_molar_mass_g_mol(name: str) -> float | None:
    return next(
        (_MOLAR_MASSES_G_MOL[word] for word in split_words(name) if word in _MOLAR_MASSES_G_MOL),
        None,
    )


def convert_concentration(
    concentration: float, unit: str, output_unit: str, gas: str
) -> float | None:
    """Return None if the conversion needs the molar mass of `gas`, and that is not known."""
    concentration *= _UNIT_FACTORS[unit] / _UNIT_FACTORS[output_unit]
    if (unit in _BY_VOLUME) == (output_unit in _BY_VOLUME):
        return concentration
    if (mass_g_mol := get_molar_mass_g_mol(gas)) is None:
        return None
    mg_m3_per_ppm = mass_g_mol / MOLAR_VOLUME_L
    return concentration * mg_m3_per_ppm if unit in _BY_VOLUME else concentration / mg_m3_per_ppm
