"""The same work as learnpool's hot paths, in PyTorch. Each comes in the forms that could win."""

from functools import partial

import torch
import torch.nn.functional as F

from learnpool.backends.base import ROOT_OFFSET, VARIANCE_OFFSET
from learnpool.encoding.whitening import CONTRAST_REGULARISER


class Encoder:
    """Byte images (n, height, width, bands) to codes (n, rows, cols, atoms)."""

    def __init__(self, encoder, device):
        def tensor(array):
            return torch.as_tensor(array, dtype=torch.float32, device=device)

        pixels = encoder.pixel_scale_
        self.gain = 255 / (pixels.high - pixels.low)
        self.size, self.prepool = encoder.patch_size, encoder.prepool
        self.atoms, self.zca = tensor(encoder.components_), tensor(encoder.whitening_)
        self.white_mean = tensor(encoder.mean_) @ self.zca
        self.atom_norms = self.atoms.square().sum(1)
        centred = (self.zca - self.zca.mean(0)).T.reshape(len(self.zca), self.size, self.size, -1)
        self.filters = centred.permute(0, 3, 1, 2)

    def _codes(self, white):
        n, rows, cols, length = white.shape
        flat = white.reshape(-1, length)
        squares = torch.addmm(self.atom_norms, flat, self.atoms.T, alpha=-2)
        distances = squares.add_(flat.square().sum(1, keepdim=True)).abs_().sqrt_()
        codes = distances.sub_(distances.mean(1, keepdim=True)).clamp_(max=0)
        side = self.prepool
        pooled = codes.view(n, rows // side, side, cols // side, side, -1).sum(2).sum(3)
        return pooled.neg_()

    def unfold(self, images):
        """Cut out the patches, and whiten them with a matrix product."""
        windows = (images * self.gain).unfold(1, self.size, 1).unfold(2, self.size, 1)
        patches = windows.permute(0, 1, 2, 4, 5, 3).flatten(3)
        patches = patches - patches.mean(3, keepdim=True)
        variance = patches.square().sum(3, keepdim=True) / (patches.shape[3] - 1)
        patches *= (variance + CONTRAST_REGULARISER).rsqrt()
        return self._codes((patches @ self.zca).sub_(self.white_mean))

    def convolution(self, images):
        """Fold centring and whitening into one convolution, and never cut out a patch."""
        pixels = (images * self.gain - 128).permute(0, 3, 1, 2)
        mean = F.avg_pool2d(pixels.mean(1, keepdim=True), self.size, 1)
        square = F.avg_pool2d(pixels.square().mean(1, keepdim=True), self.size, 1)
        variance = (square - mean.square()) * (len(self.zca) / (len(self.zca) - 1))
        white = F.conv2d(pixels, self.filters).mul_((variance + CONTRAST_REGULARISER).rsqrt())
        return self._codes(white.permute(0, 2, 3, 1).sub_(self.white_mean))


def dictionary(patches, atoms, n_iter, block_size):
    """Normalise and whiten raw patches, and refine ``atoms`` by Lloyd's algorithm."""
    patches = patches - patches.mean(1, keepdim=True)
    patches *= (patches.var(1, keepdim=True) + CONTRAST_REGULARISER).rsqrt()
    patches -= patches.mean(0)
    values, vectors = torch.linalg.eigh((patches.T @ patches).double() / (len(patches) - 1))
    white = patches @ ((vectors * (values.clamp(min=0) + 0.1).rsqrt()) @ vectors.T).float()
    for _ in range(n_iter):
        half_norms = atoms.square().sum(1) / 2
        labels = torch.cat(
            [_nearest(part @ atoms.T, half_norms) for part in white.split(block_size)]
        )
        counts = torch.zeros_like(half_norms).index_add_(0, labels, torch.ones_like(white[:, 0]))
        atoms = torch.zeros_like(atoms).index_add_(0, labels, white) / counts.clamp(min=1)[:, None]
    return atoms


@torch.compile(dynamic=False)
def _nearest(products, half_norms):
    return (products - half_norms).argmax(1)


def scores(pooled, coef, intercept):
    roots = (pooled + ROOT_OFFSET).sqrt().sqrt()
    features = F.batch_norm(roots, None, None, training=True, eps=VARIANCE_OFFSET)
    return torch.addmm(intercept, features, coef)


def bmm_loss(codes, labels, weights, coef, intercept):
    """Codes are (channels, n, positions), and weights (channels, positions, regions)."""
    pooled = torch.bmm(codes.float().square_(), weights / 255**2).transpose(0, 1).flatten(1)
    return F.cross_entropy(scores(pooled, coef, intercept), labels, label_smoothing=0.1)


class BlockedPooling(torch.autograd.Function):
    """Decodes a few channels at a time, in both directions, so that floats stay in cache."""

    @staticmethod
    def parts(codes, other):
        size = max(50, len(codes) // 16)
        for block, part in zip(codes.split(size), other.split(size), strict=True):
            values = block.float()
            yield values.mul_(values), part

    @staticmethod
    def forward(context, codes, weights):
        context.save_for_backward(codes)
        parts = BlockedPooling.parts(codes, weights.mT.contiguous())
        return torch.cat([part @ values.mT for values, part in parts])

    @staticmethod
    def backward(context, upstream):
        parts = BlockedPooling.parts(*context.saved_tensors, upstream.contiguous())
        return None, torch.cat([part @ values for values, part in parts]).mT


def blocked_bmm_loss(codes, labels, weights, coef, intercept):
    pooled = BlockedPooling.apply(codes, weights / 255**2).flatten(0, 1).T.contiguous()
    return F.cross_entropy(scores(pooled, coef, intercept), labels, label_smoothing=0.1)


def broadcast_loss(codes, labels, weights, coef, intercept):
    """Codes are (n, positions, channels). Only a compiler, which fuses it, makes this fast."""
    values, scaled = codes.float().square(), weights.permute(2, 1, 0).contiguous() / 255**2
    pooled = torch.stack([(values * region).sum(1) for region in scaled], 2).flatten(1)
    return F.cross_entropy(scores(pooled, coef, intercept), labels, label_smoothing=0.1)


class Trainer:
    """Passes of learnpool's solver: blurred and preconditioned steps with momentum."""

    def __init__(self, codes, labels, loss, compiled, batch_size, rank):
        n, rows, cols, channels = codes.shape
        device, n_classes = codes.device, int(labels.max()) + 1
        flat = codes.reshape(n, rows * cols, channels)
        # Batches are cut and laid out beforehand, which spares PyTorch the gathering.
        self.batches = [
            (block.permute(2, 0, 1).contiguous() if loss is not broadcast_loss else block, targets)
            for block, targets in zip(flat.split(batch_size), labels.split(batch_size), strict=True)
        ]
        self.parameters = [
            torch.rand(channels, rows * cols, 4, device=device).requires_grad_(),
            torch.zeros(4 * channels, n_classes, device=device, requires_grad=True),
            torch.zeros(n_classes, device=device, requires_grad=True),
        ]
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.mean_square = torch.zeros((), device=device)
        self.blur = torch.rand(rows * cols, rows * cols, device=device)
        self.vectors = torch.linalg.qr(torch.randn(4 * channels, rank, device=device))[0]
        self.gains = -torch.rand(self.vectors.shape[1], 1, device=device)
        self.loss = torch.compile(loss, dynamic=False) if compiled else loss
        self.update = torch.compile(self._update, dynamic=False) if compiled else self._update

    @torch.no_grad()
    def _update(self, regions, coef, intercept):
        regions = (regions.transpose(1, 2) @ self.blur).transpose(1, 2)
        self.mean_square.lerp_(regions.square().mean(), 0.01)
        coef = coef + 1e-3 * self.parameters[1]
        coef = coef + self.vectors @ (self.gains * (self.vectors.T @ coef))
        rates = (1e-3 / (self.mean_square.sqrt() + 1e-12), 1e-3, 0.5)
        steps = zip(
            self.parameters, self.velocities, (regions, coef, intercept), rates, strict=True
        )
        for parameter, velocity, direction, rate in steps:
            parameter -= rate * velocity.lerp_(direction, 0.1)
        self.parameters[0].clamp_(0, 1)

    def run_pass(self):
        for codes, labels in self.batches:
            loss = self.loss(codes, labels, *self.parameters)
            self.update(*torch.autograd.grad(loss, self.parameters))


class MixingTrainer(Trainer):
    """The same with a mixing layer, whose products and output are of ``dtype``."""

    def __init__(self, codes, labels, compiled, batch_size, rank, n_mixed, dtype):
        channels, device = codes.shape[3], codes.device
        mixed_shape = codes[..., :1].expand(-1, -1, -1, n_mixed)
        super().__init__(mixed_shape, labels, broadcast_loss, compiled, batch_size, rank)
        self.batches = list(
            zip(codes.flatten(1, 2).split(batch_size), labels.split(batch_size), strict=True)
        )
        weights = torch.randn(channels, n_mixed, device=device) / channels**0.5
        self.layer = [weights.requires_grad_(), torch.zeros_like(weights[0]).requires_grad_()]
        self.layer_velocities = [torch.zeros_like(parameter) for parameter in self.layer]
        self.whitener, self.dtype = torch.eye(channels, device=device), dtype
        self.mean = torch.full((channels,), 128, device=device, dtype=dtype)
        self.loss = partial(self._loss, fused=True) if compiled else self._loss
        self.loss = torch.compile(self.loss, dynamic=False) if compiled else self.loss

    def _loss(self, codes, labels, regions, coef, intercept, weights, bias, fused=False):
        inputs = codes.to(self.dtype).sub_(self.mean)
        mixed = F.linear(inputs, (weights / 64).to(self.dtype).T, bias.to(self.dtype)).relu_()
        if fused:
            each = regions.permute(2, 1, 0).contiguous()
            pooled = torch.stack([(mixed * region).sum(1) for region in each], 2)
        else:
            pooled = torch.einsum("npc,cpr->ncr", mixed, regions.to(self.dtype)).float()
        return F.cross_entropy(
            scores(pooled.flatten(1), coef, intercept), labels, label_smoothing=0.1
        )

    def run_pass(self):
        for codes, labels in self.batches:
            everything = [*self.parameters, *self.layer]
            *rest, weights, bias = torch.autograd.grad(
                self.loss(codes, labels, *everything), everything
            )
            self.update(*rest)
            steps = zip(
                self.layer, self.layer_velocities, (self.whitener @ weights, bias), strict=True
            )
            for parameter, velocity, direction in steps:
                parameter.data -= 1e-3 * velocity.lerp_(direction, 0.1)
