"""The vision transformer that classifies crack type, with the YOLOv10-ViT paper's head."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from fissura.plugin.training import ConfigModel, DatasetSource, Fraction, load_backbone
from fissura_yolo.topology import TYPES

_BACKBONES = {
    "tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "base": "vit_base_patch16_224.augreg_in21k_ft_in1k",
}
_EMBEDDING_WIDTHS = {"tiny": 192, "base": 768}


class TypedSource(DatasetSource):
    """Class directories, or a labelled dataset whose crops are typed by rule."""

    #: The number of crops to sample from a labelled dataset.
    crops: PositiveInt = 4000


class VitRecipe(ConfigModel):
    """All settings of a ViT training run. The defaults are the paper's table 2."""

    sources: dict[str, TypedSource] = Field(default_factory=dict)
    backbone: Literal["tiny", "base"] = "base"
    #: Whether to start from timm's ImageNet weights, which are fetched once and then cached.
    pretrained: bool = True
    size_px: Annotated[int, Field(ge=32, le=512, multiple_of=16)] = 128
    #: How many of the twelve transformer layers are kept.
    depth: Annotated[int, Field(ge=1, le=12)] = 12
    #: Attention heads per layer. Left out, the backbone's own: 3 for tiny and 12 for base. Another
    #: count splits the same pretrained projections differently.
    heads: PositiveInt | None = None
    frozen: bool = True
    optimizer: Literal["adam", "sgd", "rmsprop"] = "adam"
    learning_rate: PositiveFloat = 0.0001
    #: Whether the learning rate warms up and decays to zero, instead of staying constant.
    anneal: bool = False
    batch: Annotated[int, Field(ge=2)] = 256
    epochs: PositiveInt = 50
    #: Images in an epoch. Left out, as many as there are crops.
    epoch_images: PositiveInt | None = None
    #: Epochs without a lower development loss before training stops.
    patience: PositiveInt = 5
    #: The fraction of sampled crops into which another crop's crack is pasted.
    grafts: Fraction = 0.0
    #: Whether to add photometric augmentation to the paper's rotations, zooms and flips.
    recolour: bool = False
    #: The weight of an auxiliary loss, in which each patch token predicts its part of the mask.
    mask_loss: Annotated[float, Field(ge=0)] = 0.0
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        width = _EMBEDDING_WIDTHS[self.backbone]
        if self.heads and width % self.heads:
            raise ValueError(
                f"heads is {self.heads}, which does not divide the {self.backbone} backbone's "
                f"width of {width}; choose a divisor, such as 3, 8 or 12"
            )
        return self


class Vit(nn.Module):
    """Maps (B, 3, S, S) RGB in 0..1 to logits: (B, 3) of `TYPES`, and (B, S/4, S/4) of a mask."""

    def __init__(self, recipe: VitRecipe) -> None:
        super().__init__()
        name = _BACKBONES[recipe.backbone]
        options = {"num_heads": recipe.heads} if recipe.heads else {}
        self.backbone = load_backbone(name, recipe.pretrained, img_size=recipe.size_px, **options)
        self.backbone.blocks = self.backbone.blocks[: recipe.depth]
        for block in self.backbone.blocks:
            block.attn.fused_attn = False  # The fused gradient triples a step's time on a CPU.
        self.backbone.requires_grad_(not recipe.frozen)
        features: int = self.backbone.num_features
        self.head = nn.Sequential(
            nn.BatchNorm1d(features),
            nn.Linear(features, 15),
            nn.GELU(),
            nn.Dropout(0.5),
            nn.BatchNorm1d(15),
            nn.Linear(15, len(TYPES)),
        )
        self.sketch = nn.Sequential(nn.Conv2d(features, 16, 1), nn.PixelShuffle(4))

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.backbone.forward_features(2 * rgb - 1)
        patches = tokens[:, 1:].transpose(1, 2).unflatten(2, (rgb.shape[2] // 16, -1))
        return self.head(tokens[:, 0]), self.sketch(patches)[:, 0]
