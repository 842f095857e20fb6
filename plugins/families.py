"""The Student-t and Gaussian mixture families."""

import math
from dataclasses import dataclass

import numpy as np

from jrf import kernels
from jrf.core.arrays import Floats, Pixels


@dataclass(frozen=True)
class StudentT:
    """The family "student-t": a Gaussian whose precision is scaled by a latent gamma variable u.

    Its heavy tails let outliers count for little. The density is eq. 4 in [1]_.

    Attributes
    ----------
    dof : float, default 4
        The degrees of freedom that each component starts with, above 0.
    dof_range : (float, float), default (0.5, 200)
        The limits of what is learnt. Above it, the tails are nearly Gaussian.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    With one degree of freedom it is the Cauchy distribution, whose peak is 1 / pi.

    >>> cauchy = StudentT(dof=1)
    >>> log_density, _ = cauchy.evaluate(np.float32([[[0]]]), cauchy.start(1), ndim=1)
    >>> round(math.exp(-log_density.item()), 4)
    3.1416
    """

    dof: float = 4.0
    dof_range: tuple[float, float] = (0.5, 200.0)  # as learnt; above it, the tails are Gaussian

    def start(self, n_components: int) -> Floats:
        """Give the first degrees of freedom.

        Parameters
        ----------
        n_components : int
            The number of components in the mixture.

        Returns
        -------
        dof : ndarray of float64, shape (n_components,)
            The attribute `dof`, for each.

        Examples
        --------
        >>> StudentT().start(2).tolist()
        [4.0, 4.0]
        """
        return np.full(n_components, float(self.dof))

    def evaluate(self, distance2: Pixels, dof: Floats, ndim: int) -> tuple[Pixels, Pixels]:
        """Evaluate the Student-t log density and latent weight of each sample.

        Parameters
        ----------
        distance2 : ndarray of float32, shape (n_blocks, n_components, n_samples)
            Squared Mahalanobis distance from each component's mean.
        dof : ndarray of float64, shape (n_components,)
            Degrees of freedom, above 0.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        log_density : ndarray of float32, shaped like `distance2`
            In nats, for a unit scale matrix: the log of eq. 4 in [1]_.
        weight : ndarray of float32, shaped like `distance2`
            The expected latent precision, ``(dof + ndim) / (dof + distance2)``. Outliers get
            little.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/

        Examples
        --------
        >>> StudentT().evaluate(np.float32([[[0, 4]]]), np.array([4.0]), ndim=2)[1].tolist()
        [[[1.5, 0.75]]]
        """
        offsets = [
            math.lgamma((nu + ndim) / 2) - math.lgamma(nu / 2) - ndim / 2 * math.log(nu * math.pi)
            for nu in dof.tolist()
        ]
        log_density, weight = np.empty_like(distance2), np.empty_like(distance2)
        kernels.student_t_density(distance2, dof, ndim, np.array(offsets), log_density, weight)
        return log_density, weight

    def statistic(self, distance2: Pixels, dof: Floats, ndim: int) -> Pixels:
        """Evaluate each sample's term in the equation for the degrees of freedom.

        Parameters
        ----------
        distance2 : ndarray of float32, shape (n_blocks, n_components, n_samples)
            Squared Mahalanobis distance from each component's mean.
        dof : ndarray of float64, shape (n_components,)
            Degrees of freedom, above 0.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        statistic : ndarray of float32, shaped like `distance2`
            ``1 + log(u) - u`` for the latent weight u, as in eq. 15 in [1]_. It is at most 0.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/

        Examples
        --------
        >>> values = StudentT().statistic(np.float32([[[2, 8]]]), np.array([4.0]), ndim=2)
        >>> values.astype(float).round(3).tolist()  # u is 1, and then 0.5
        [[[0.0, -0.193]]]
        """
        nu = dof.astype(np.float32)[:, None]
        weight = (nu + np.float32(ndim)) / (nu + distance2)
        statistic: Pixels = np.log(weight) + (1 - weight)
        return statistic

    def update(self, dof: Floats, means: Floats, ndim: int) -> Floats:
        """Do the M-step of the degrees of freedom.

        The new value v solves ``log(v / 2) - digamma(v / 2) + means + digamma(h) - log(h) = 0``,
        where ``h = (dof + ndim) / 2``. That is eq. 15 in [1]_, which prints the old and new values
        the other way round.

        Parameters
        ----------
        dof : ndarray of float64, shape (n_components,)
            The degrees of freedom of the E-step.
        means : ndarray of float64, shape (n_components,)
            The mean of `statistic`, weighted by each component's responsibilities.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        dof : ndarray of float64, shape (n_components,)
            The new values, clipped to `dof_range`.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/

        Examples
        --------
        EM finds the 2 degrees of freedom that these samples were drawn with.

        >>> distance2 = np.random.default_rng(0).standard_t(2, (1, 1, 5000)).astype("f4") ** 2
        >>> family, dof = StudentT(), np.array([4.0])
        >>> for _ in range(20):
        ...     dof = family.update(dof, family.statistic(distance2, dof, 1).mean((0, 2)), 1)
        >>> dof.round().tolist()
        [2.0]
        """
        from scipy.special import digamma, polygamma

        half = (dof + ndim) / 2
        target = np.maximum(np.log(half) - digamma(half) - means, 1e-9)
        # Newton's method in log x on log x - digamma x = target, which is close to 1 / (2 x).
        x = 0.5 / target
        for _ in range(6):
            value = np.log(x) - digamma(x)
            x = x * np.exp(np.log(value / target) * value / (x * polygamma(1, x) - 1))
        return np.clip(2 * x, *self.dof_range)


@dataclass(frozen=True)
class Gaussian:
    """The family "gaussian", as in [1]_. It has no shape parameter, and no outlier weights.

    References
    ----------
    .. [1] Y. Li, Z. He, H. Zhu, W. Zhang and Y. Wu, "Jointly registering and fusing images from
       multiple sensors", Information Fusion 27, 85-94, 2016.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], mixture="gaussian")
    >>> result.model.joint.family
    Gaussian()
    """

    def start(self, n_components: int) -> Floats:
        """Give infinite degrees of freedom, at which a Student-t is Gaussian.

        Parameters
        ----------
        n_components : int
            The number of components in the mixture.

        Returns
        -------
        dof : ndarray of float64, shape (n_components,)
            All infinite.

        Examples
        --------
        >>> Gaussian().start(2).tolist()
        [inf, inf]
        """
        return np.full(n_components, np.inf)

    def evaluate(self, distance2: Pixels, dof: Floats, ndim: int) -> tuple[Pixels, Pixels]:
        """Evaluate the Gaussian log density and latent weight of each sample.

        Parameters
        ----------
        distance2 : ndarray of float32, shape (n_blocks, n_components, n_samples)
            Squared Mahalanobis distance from each component's mean.
        dof : ndarray of float64, shape (n_components,)
            Not used.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        log_density : ndarray of float32, shaped like `distance2`
            In nats, for a unit covariance: ``-(distance2 + ndim * log(2 pi)) / 2``.
        weight : ndarray of float32, shaped like `distance2`
            All 1.

        Examples
        --------
        >>> log_density, weight = Gaussian().evaluate(np.float32([[[0]]]), np.array([np.inf]), 1)
        >>> round(math.exp(log_density.item()), 4), weight.item()
        (0.3989, 1.0)
        """
        log_density = distance2 * np.float32(-0.5)
        log_density -= np.float32(ndim / 2 * math.log(2 * math.pi))
        return log_density, np.ones_like(distance2)
